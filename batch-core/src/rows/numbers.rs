//! Numbers as people write them.

use std::borrow::Cow;

use super::CellError;

/// What groups thousands in any country.
const SPACERS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];

/// What a file's author uses between the whole part and the fraction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub enum DecimalMark {
    /// A point, as far as anyone knows.
    #[default]
    Presumed,
    /// Unknown: the file's separator is one that decimal commas bring with them.
    Doubtful,
    Point,
    Comma,
}

/// More than any number that is kept exactly has after its point.
const MOST_PLACES: usize = 64;

/// What a `Decimal` always holds without rounding, and the most that it has after its point.
const DECIMAL_DIGITS: usize = 28;

pub fn too_long() -> CellError {
    CellError::expected(format!("a decimal number of at most {DECIMAL_DIGITS} digits"))
}

/// Whether `text` is an optional `-`, digits, and perhaps a point and more digits.
pub fn is_plain(text: &str) -> bool {
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    text.strip_prefix('-').unwrap_or(text).splitn(2, '.').all(is_digits)
}

/// A plain `number` without its point, if that fits, and how many places it needs.
pub fn units_of(number: &str) -> (Option<i128>, usize) {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let fraction = fraction.trim_end_matches('0');
    let mut digits = whole.bytes().chain(fraction.bytes()).filter(u8::is_ascii_digit);
    let size = digits
        .try_fold(0i128, |sum, digit| sum.checked_mul(10)?.checked_add((digit - b'0').into()));
    (size.map(|size| if number.starts_with('-') { -size } else { size }), fraction.len())
}

/// Appends a number of at most eight digits, which are halved three times side by side in one word.
#[inline(always)]
pub fn append_digits(number: u64, out: &mut Vec<u8>) {
    let fours = (number / 10_000) | (number % 10_000) << 32;
    let hundreds = ((fours * 10_486) >> 20) & 0x7f_0000_007f;
    let twos = (fours - hundreds * 100) << 16 | hundreds;
    let tens = ((twos * 103) >> 10) & 0x000f_000f_000f_000f;
    let digits = (twos - tens * 10) << 8 | tens;
    let zeros = (digits | 1 << 56).trailing_zeros() as usize / 8;
    let end = out.len() + 8 - zeros;
    out.extend_from_slice(&((digits | 0x3030_3030_3030_3030) >> (8 * zeros)).to_le_bytes());
    out.truncate(end);
}

/// The number, if `text` is four to eight digits, which are joined side by side in one word.
#[inline]
pub fn few_digits(text: &str) -> Option<u32> {
    const ZEROS: u64 = 0x3030_3030_3030_3030;
    let (bytes, missing) = (text.as_bytes(), 8usize.checked_sub(text.len())?);
    let [head, tail] = [bytes.first_chunk()?, bytes.last_chunk()?]
        .map(|half| u64::from(u32::from_le_bytes(*half) ^ ZEROS as u32));
    let digits = head << (8 * missing) | tail << 32;
    let twos = digits.wrapping_mul(10 << 8 | 1) >> 8 & 0x00ff_00ff_00ff_00ff;
    let fours = twos.wrapping_mul(100 << 16 | 1) >> 16 & 0xffff_0000_ffff;
    let are_digits =
        (digits | digits.wrapping_add(0x7676_7676_7676_7676)) & 0x8080_8080_8080_8080 == 0;
    are_digits.then_some((fours.wrapping_mul(10_000 << 32 | 1) >> 32) as u32)
}

/// Whether `text` is a short plain number that can be read only as it stands, as most are.
#[inline]
pub fn is_standard(text: &str, mark: DecimalMark) -> bool {
    let digits = text.as_bytes().strip_prefix(b"-").unwrap_or(text.as_bytes());
    let points = digits.iter().try_fold(0, |points, byte| match byte {
        b'0'..=b'9' => Some(points),
        b'.' => Some(points + 1),
        _ => None,
    });
    let most = usize::from(matches!(mark, DecimalMark::Presumed | DecimalMark::Point));
    points.is_some_and(|points| points <= most && points < digits.len())
        && text.len() <= DECIMAL_DIGITS
}

/// Whether a `Decimal` holds a plain number with all its places.
#[inline]
pub fn fits_decimal(number: &str) -> bool {
    // A quotient such as 100 / 3 has one digit more, as far as 96 bits go.
    let fits_bits = || {
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits = [whole.trim_start_matches('-'), fraction].concat().parse::<u128>();
        fraction.len() <= DECIMAL_DIGITS && digits.is_ok_and(|digits| digits >> 96 == 0)
    };
    number.len() <= DECIMAL_DIGITS || fits_bits()
}

/// Whether a `Decimal` that parses `text` by itself would round it.
#[inline]
pub fn is_rounded_by_decimal(text: &str) -> bool {
    let is_rounded = || {
        let mantissa = text.split(['e', 'E']).next().unwrap_or(text).replace(['_', '+'], "");
        let mantissa = mantissa.trim_end_matches('0');
        mantissa.contains('.') && is_plain(mantissa) && !fits_decimal(mantissa)
    };
    text.len() > DECIMAL_DIGITS && matches!(text.as_bytes()[0], b'+'..=b'9') && is_rounded()
}

/// Fails if `text` is a number whose exponent stands for digits that are not there.
pub fn check_digits(text: &str) -> Result<(), CellError> {
    if !text.contains(['e', 'E']) || !text.parse::<f64>().is_ok_and(f64::is_finite) {
        return Ok(());
    }
    exact_number(text, DecimalMark::Point, "a decimal number")
        .map(drop)
        .map_err(CellError::expected)
}

/// Like [`plain_number`], and with an exponent too if every digit down to the units is there.
pub fn exact_number<'a>(
    text: &'a str,
    mark: DecimalMark,
    what: &str,
) -> Result<Cow<'a, str>, String> {
    let error = match plain_number(text, mark, what) {
        Err(error) => error,
        plain => return plain,
    };
    let Some((mantissa, Ok(exponent))) =
        text.trim().split_once(['e', 'E']).map(|(front, back)| (front, back.parse::<i16>()))
    else {
        return Err(error);
    };
    // No thousands are grouped before an exponent.
    let mark = if mark == DecimalMark::Doubtful { DecimalMark::Presumed } else { mark };
    let mantissa = plain_number(mantissa, mark, what)?;
    let (sign, mantissa) = mantissa.split_at(usize::from(mantissa.starts_with('-')));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let Some(places) = fraction.len().checked_add_signed(-isize::from(exponent)) else {
        return Err(format!(
            "{what} with all its digits (a spreadsheet may have rounded this one; save the column as plain numbers)"
        ));
    };
    if places > MOST_PLACES {
        return Err(error);
    }
    let digits = format!("{:0>1$}", [whole, fraction].concat(), places + 1);
    let (whole, fraction) = digits.split_at(digits.len() - places);
    Ok(format!("{sign}{whole}{}{fraction}", if places > 0 { "." } else { "" }).into())
}

/// `text` as an optional `-`, digits, and perhaps a point and more digits; or what was expected.
pub fn plain_number<'a>(
    text: &'a str,
    mark: DecimalMark,
    what: &str,
) -> Result<Cow<'a, str>, String> {
    let text = text.trim();
    let digits = text.strip_prefix(['-', '−', '+']).unwrap_or(text);
    let (point, grouper) = if mark == DecimalMark::Comma { (',', '.') } else { ('.', ',') };
    let (whole, fraction) = digits.split_once(point).unwrap_or((digits, ""));
    let all_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let leads_thousands = |part: &str| (1..=3).contains(&part.len()) && !part.starts_with('0');

    let mut groups = whole.split(|c| c == grouper || SPACERS.contains(&c));
    let (first, last) = (groups.next().unwrap_or_default(), groups.next_back());
    // Groups of two come before the last in India.
    let grouped = last
        .is_none_or(|last| leads_thousands(first) && last.len() == 3 && all_digits(last))
        && groups.all(|group| (2..=3).contains(&group.len()) && all_digits(group));
    if !(grouped && all_digits(first) && all_digits(fraction)) || first.len() + fraction.len() == 0
    {
        return Err(match mark {
            DecimalMark::Comma => format!("{what} with a decimal comma"),
            _ if digits.contains(',') || digits.matches('.').count() > 1 => {
                format!("{what} (for a decimal comma, add `.decimal_mark(',')`)")
            }
            _ => what.into(),
        });
    }
    let either_way = match mark {
        DecimalMark::Point | DecimalMark::Comma => false,
        _ if digits.len() == first.len() + 4 && digits[first.len()..].starts_with(',') => true,
        _ => {
            mark == DecimalMark::Doubtful
                && last.is_none()
                && fraction.len() == 3
                && leads_thousands(first)
        }
    };
    if either_way {
        return Err(format!(
            "{what} that can be read only one way (add `.decimal_mark('.')` or `.decimal_mark(',')`)"
        ));
    }
    if last.is_none() && !text.starts_with(['−', '+']) && (point == '.' || whole == digits) {
        return Ok(text.into());
    }
    let sign = text.starts_with(['-', '−']).then_some('-');
    let fraction = (!fraction.is_empty()).then_some('.').into_iter().chain(fraction.chars());
    Ok(sign
        .into_iter()
        .chain(whole.chars().filter(char::is_ascii_digit))
        .chain(fraction)
        .collect::<String>()
        .into())
}
