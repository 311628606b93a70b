//! The two 8-bit floats, converted as CUDA's `__nv_fp8` types are: to the nearest, ties to even, and
//! saturating. `moves.cuh` has the same for kernels.

/// A format with this many bits of mantissa.
pub(super) struct Minifloat<const MANTISSA: u32>;

pub(super) type E4m3 = Minifloat<3>;
pub(super) type E5m2 = Minifloat<2>;

const SIGN: u8 = 0x80;
const NAN: u8 = 0x7f;

impl<const MANTISSA: u32> Minifloat<MANTISSA> {
    const BIAS: u32 = (1 << (6 - MANTISSA)) - 1;
    /// The greatest finite number. E5M2's infinity comes next, and all else above is NaN.
    const GREATEST: u8 = if MANTISSA == 3 { 0x7e } else { 0x7b };
    /// The bits of an `f32`'s mantissa that do not fit.
    const DROPPED: u32 = 23 - MANTISSA;
    /// What turns the bits of a normal number, once shifted, into an `f32`'s.
    const REBIAS: u32 = (127 - Self::BIAS) << 23;
    /// The `f32` whose last bit is worth the least subnormal.
    const ANCHOR: f32 = f32::from_bits(Self::REBIAS + ((Self::DROPPED + 1) << 23));

    #[inline(always)]
    pub(super) fn widen(bits: u8) -> f32 {
        let size = match bits & !SIGN {
            0x7c if MANTISSA == 2 => f32::INFINITY,
            size if size > Self::GREATEST => f32::NAN,
            size if size >> MANTISSA == 0 => {
                f32::from_bits(Self::ANCHOR.to_bits() + u32::from(size)) - Self::ANCHOR
            }
            size => f32::from_bits((u32::from(size) << Self::DROPPED) + Self::REBIAS),
        };
        if bits & SIGN == 0 { size } else { -size }
    }

    #[inline(always)]
    pub(super) fn narrow(value: f32) -> u8 {
        let bits = value.abs().to_bits();
        let size = if value.is_nan() {
            return NAN;
        } else if bits < Self::REBIAS + (1 << 23) {
            // The addition does the rounding.
            (value.abs() + Self::ANCHOR).to_bits() - Self::ANCHOR.to_bits()
        } else {
            let half = (1 << (Self::DROPPED - 1)) - 1 + (bits >> Self::DROPPED & 1);
            (bits - Self::REBIAS + half) >> Self::DROPPED
        };
        size.min(Self::GREATEST.into()) as u8 | if value.is_sign_negative() { SIGN } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rounds_to_nearest_even<const M: u32>(least: f32, greatest: f32) {
        let (widen, narrow, top) =
            (Minifloat::<M>::widen, Minifloat::<M>::narrow, Minifloat::<M>::GREATEST);
        assert_eq!([0, 1, top].map(widen), [0.0, least, greatest]);
        for low in 0..top {
            let middle = (widen(low) + widen(low + 1)) / 2.0;
            let around = [widen(low), middle.next_down(), middle, middle.next_up()];
            let expected = [low, low, low + low % 2, low + 1];
            assert_eq!(around.map(narrow), expected);
            assert_eq!(around.map(|it| narrow(-it)), expected.map(|it| it | SIGN));
            assert_eq!(widen(low | SIGN).to_bits(), (-widen(low)).to_bits());
        }
        assert_eq!([greatest * 2.0, f32::INFINITY, f32::NAN].map(narrow), [top, top, NAN]);
        assert!(widen(NAN).is_nan() && widen(0xff).is_nan());
    }

    #[test]
    fn every_value_and_every_tie() {
        rounds_to_nearest_even::<3>(1.0 / 512.0, 448.0);
        rounds_to_nearest_even::<2>(1.0 / 65_536.0, 57_344.0);
        assert_eq!([E4m3::widen(0x38), E5m2::widen(0x3c)], [1.0; 2]);
        assert_eq!(E5m2::widen(0xfc), f32::NEG_INFINITY);
    }
}
