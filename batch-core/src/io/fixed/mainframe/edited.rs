//! Numbers that a picture such as `ZZ,ZZ9.99-` has made readable.

/// The units that `text` shows, which has a character for each of the `picture`.
pub fn decode(text: &[u8], picture: &[u8]) -> Option<i128> {
    let (mut units, mut signs, mut has_digits) = (0i128, Vec::new(), false);
    // Other programs than COBOL's pad on the right. The point still has to meet the picture's.
    let (is_loose, shown) =
        (picture.ends_with(b"9") && text.contains(&b'.'), text.trim_ascii_end());
    let text = if is_loose { shown } else { text };
    for (&byte, &symbol) in text.iter().zip(&picture[picture.len() - text.len()..]) {
        match (byte, symbol) {
            (b'0'..=b'9', b'9' | b'Z' | b'*' | b'+' | b'-' | b'$') => {
                (units, has_digits) =
                    (units.checked_mul(10)?.checked_add((byte - b'0').into())?, true);
            }
            (b'-' | b'+', _) if !has_digits || matches!(symbol, b'+' | b'-') => {
                signs.push(byte == b'-');
            }
            (b'C', b'C') | (b'D', b'D') => signs.push(true),
            (b' ' | b'*' | b'$', _) if !has_digits => {}
            (b' ', b' ' | b'+' | b'-' | b'C' | b'R' | b'D' | b'B')
            | (b'R' | b'B' | b',' | b'.', _)
                if byte == symbol || byte == b' ' => {}
            _ => return None,
        }
    }
    (signs.len() < 2).then_some(if signs == [true] { -units } else { units })
}

/// How many digits a `picture` holds. One place of a sign that floats is for the sign.
pub fn digits(picture: &[u8]) -> usize {
    let count = |symbol: u8| picture.iter().filter(|other| **other == symbol).count();
    b"9Z*".map(count).iter().sum::<usize>()
        + b"+-$".map(|symbol| count(symbol).saturating_sub(1)).iter().sum::<usize>()
}

/// Fills `out` with `units`, which fit the `picture`, and of which `scale` digits follow the point.
pub fn encode(units: i128, scale: i32, picture: &[u8], out: &mut [u8]) {
    let floating =
        b"+-$".iter().find(|symbol| picture.iter().filter(|other| other == symbol).count() > 1);
    let (mut rest, mut placed, mut has_floated) = (units.unsigned_abs(), 0, false);
    let fill = if picture.contains(&b'*') { b'*' } else { b' ' };
    let sign = |symbol| match symbol {
        b'$' => b'$',
        b'+' | b'-' if units < 0 => b'-',
        b'+' => b'+',
        letter if units < 0 => letter,
        _ => b' ',
    };
    for (at, (byte, &symbol)) in out.iter_mut().zip(picture).enumerate().rev() {
        let (is_floating, is_needed) = (
            floating == Some(&symbol),
            rest > 0 || placed < scale || picture[..=at].contains(&b'9'),
        );
        *byte = match symbol {
            b'.' => b'.',
            b',' if is_needed => b',',
            _ if (b"9Z*".contains(&symbol) || is_floating) && is_needed => {
                let digit = b'0' + (rest % 10) as u8;
                (rest, placed) = (rest / 10, placed + 1);
                digit
            }
            _ if (is_floating || symbol == b',')
                && !has_floated
                && let Some(&floating) = floating =>
            {
                has_floated = true;
                sign(floating)
            }
            b',' | b'Z' | b'*' => fill,
            _ if is_floating => b' ',
            _ => sign(symbol),
        };
    }
}
