//! Character encodings. Nothing is ever replaced: what does not fit is an error.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Context, Result};
use encoding_rs::{
    Decoder, DecoderResult, EncoderResult, Encoding, ISO_2022_JP, UTF_8, UTF_16BE, UTF_16LE,
    WINDOWS_1252,
};

use crate::pipeline::BadRecord;
use crate::secret::quoted;

pub const BYTE_ORDER_MARK: &str = "\u{feff}";

fn by_label(label: &str) -> Result<&'static Encoding> {
    // The usual name on Windows and in Python, which the web's list lacks.
    let known = if label.eq_ignore_ascii_case("cp932") { "ms932" } else { label };
    Encoding::for_label_no_replacement(known.as_bytes()).with_context(|| {
        format!(
            "{} is no known encoding; try UTF-8, UTF-16LE, Shift_JIS, GBK, Big5 or windows-1252, or for \
             fixed width IBM037, IBM273, IBM500, IBM930, IBM939, IBM1047 or IBM1140",
            quoted(label)
        )
    })
}

/// What a writer may write. The web's list has ASCII and Latin-1 only as names of windows-1252,
/// which suits reading, but would write bytes that the file's recipient does not expect.
#[derive(Clone, Copy, Debug)]
pub struct Charset {
    /// The whole of it.
    pub encoding: &'static Encoding,
    /// Its name and its last character, if it is only a part of the encoding.
    part: Option<(&'static str, char)>,
}

impl Charset {
    pub(crate) fn whole(encoding: &'static Encoding) -> Self {
        Self { encoding, part: None }
    }

    pub(crate) fn by_label(label: &str) -> Result<Self> {
        let (encoding, label) = (by_label(label)?, label.to_ascii_lowercase());
        let part = (encoding == WINDOWS_1252 && !label.contains("1252")).then(|| {
            let is_ascii = label.contains("ascii") || label.contains("ansi_x3");
            if is_ascii { ("ASCII", '\x7f') } else { ("ISO-8859-1", 'ÿ') }
        });
        Ok(Self { encoding, part })
    }

    /// Turns the UTF-8 in `bytes[start..]` into this.
    #[inline]
    pub fn encode_tail(self, bytes: &mut Vec<u8>, start: usize) -> Result<()> {
        let encoding = self.encoding;
        if encoding == UTF_8 || (encoding.is_ascii_compatible() && bytes[start..].is_ascii()) {
            return Ok(());
        }
        let text = String::from_utf8(bytes.split_off(start))?;
        Ok(self.encode(&text, None, bytes)?)
    }

    /// Appends `text`, which is the whole record unless a `field` is named.
    pub fn encode(
        self,
        text: &str,
        field: Option<&str>,
        out: &mut Vec<u8>,
    ) -> Result<(), BadRecord> {
        let Self { encoding, part } = self;
        if let Some((name, last)) = part
            && let Some(character) = text.chars().find(|&character| character > last)
        {
            return Err(unmappable(character, name, field));
        }
        if encoding == UTF_8 {
            out.extend_from_slice(text.as_bytes());
            return Ok(());
        } else if is_utf16(encoding) {
            out.extend(text.encode_utf16().flat_map(if encoding == UTF_16LE {
                u16::to_le_bytes
            } else {
                u16::to_be_bytes
            }));
            return Ok(());
        }
        let (mut encoder, start) = (encoding.new_encoder(), out.len());
        // The variant for a `Vec` touches all of its spare capacity, at every call.
        out.resize(
            start
                + encoder.max_buffer_length_from_utf8_without_replacement(text.len()).unwrap_or(0),
            0,
        );
        let (result, _, written) =
            encoder.encode_from_utf8_without_replacement(text, &mut out[start..], true);
        out.truncate(start + written);
        let EncoderResult::Unmappable(character) = result else { return Ok(()) };
        Err(unmappable(character, encoding.name(), field))
    }
}

/// The complaint about text that is not in `encoding`.
pub fn not_in(encoding: &'static Encoding) -> String {
    let what = if encoding == UTF_8 { "UTF-8, or has a broken character" } else { encoding.name() };
    format!("the text is not {what}; name the file's encoding, as in `.encoding(\"windows-1252\")`")
}

pub fn is_utf16(encoding: &'static Encoding) -> bool {
    encoding == UTF_16LE || encoding == UTF_16BE
}

fn unmappable(character: char, name: &str, field: Option<&str>) -> BadRecord {
    let problem = format!(
        "a character does not exist in {name}; replace it, or choose another `.encoding(..)`"
    );
    BadRecord::new(field, problem, Some(format!(": {character:?} (U+{:04X})", character as u32)))
}

/// Text in an encoding that cannot be framed as it stands, as UTF-8. In UTF-16, each malformed
/// sequence becomes a byte that UTF-8 never has, so that it is an error of its own record.
pub struct Transcoder<R> {
    source: BufReader<R>,
    decoder: Decoder,
    decoded: io::Cursor<Vec<u8>>,
    ended: bool,
}

impl<R: Read> Transcoder<R> {
    pub fn new(source: R, encoding: &'static Encoding) -> Self {
        let decoder = encoding.new_decoder_without_bom_handling();
        Self {
            source: BufReader::with_capacity(1 << 16, source),
            decoder,
            decoded: io::Cursor::default(),
            ended: false,
        }
    }
}

impl<R: Read> Read for Transcoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.decoded.fill_buf()?.is_empty() && !self.ended {
            let (input, decoded) = (self.source.fill_buf()?, self.decoded.get_mut());
            decoded.clear();
            decoded.resize(input.len() * 3 + 16, 0);
            let (mut read, mut written) = (0, 0);
            loop {
                let (result, more_read, more_written) =
                    self.decoder.decode_to_utf8_without_replacement(
                        &input[read..],
                        &mut decoded[written..],
                        input.is_empty(),
                    );
                (read, written) = (read + more_read, written + more_written);
                self.ended = input.is_empty() && result == DecoderResult::InputEmpty;
                let DecoderResult::Malformed(..) = result else { break };
                if self.decoder.encoding() == ISO_2022_JP {
                    return Err(io::Error::other(
                        "the text is not valid ISO-2022-JP, so where its lines end is in doubt; look for a line that does not shift back to ASCII",
                    ));
                }
                decoded[written] = 0xff;
                written += 1;
            }
            decoded.truncate(written);
            self.source.consume(read);
            self.decoded.set_position(0);
        }
        self.decoded.read(buffer)
    }
}
