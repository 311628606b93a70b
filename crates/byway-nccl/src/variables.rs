//! Numbers in NCCL's variables.

use byway_sys::nccl_conf::variable;

pub fn number(name: &str) -> Option<i64> {
    leading_number(&variable(name)?)
}

/// As NCCL reads one: the digits at the start, which may be none, in C's notation. `None` if it is too large.
pub fn leading_number(text: &str) -> Option<i64> {
    let (sign, rest) = match text.strip_prefix('-') {
        Some(rest) => (-1, rest),
        None => (1, text.strip_prefix('+').unwrap_or(text)),
    };
    let (radix, rest) = match rest.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &rest[2..]),
        [b'0', ..] => (8, rest),
        _ => (10, rest),
    };
    let mut digits = rest.chars().map_while(|it| it.to_digit(radix));
    digits.try_fold(0_i64, |sum, digit| {
        sum.checked_mul(radix.into())?.checked_add(sign * i64::from(digit))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_as_by_strtoll() {
        let read = ["12", "0x1f", "010", "-2", "+3 blocks", "many"].map(leading_number);
        assert_eq!(read, [12, 31, 8, -2, 3, 0].map(Some));
        assert_eq!(leading_number("99999999999999999999"), None);
    }
}
