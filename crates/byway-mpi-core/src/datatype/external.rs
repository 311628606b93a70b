//! `external32`, the standard's portable form of packed data. It is big-endian, with fixed sizes.

use rustc_apfloat::ieee::{Quad, X87DoubleExtended};
use rustc_apfloat::{Float, FloatConvert};

use super::{Datatype, Number};

const _: () = assert!(cfg!(target_endian = "little"));

impl Number {
    pub(super) fn external_size(self) -> usize {
        match self {
            Self::Long | Self::UnsignedLong | Self::WideChar => self.size() / 2,
            _ => self.size(),
        }
    }

    fn is_x87(self) -> bool {
        self == Self::LongDouble && cfg!(target_arch = "x86_64")
    }
}

fn convert<From: FloatConvert<To>, To: Float>(bits: u128) -> u128 {
    From::from_bits(bits & u128::MAX >> (128 - From::BITS)).convert(&mut false).value.to_bits()
}

impl Datatype {
    /// Of one item.
    pub fn external_size(&self) -> usize {
        self.0.external_size
    }

    fn walk_numbers(&self, count: usize, mut visit: impl FnMut(Number)) {
        self.walk_signature(count, &mut |basic, count| {
            (0..count).flat_map(|_| basic.numbers()).for_each(&mut visit);
        });
    }

    /// Converts `count` packed items. Both slices are just as long as that takes.
    pub(crate) fn externalize(&self, count: usize, mut native: &[u8], mut external: &mut [u8]) {
        self.walk_numbers(count, |number| {
            let (mut bytes, len) = ([0; 16], number.external_size());
            bytes[..number.size()]
                .copy_from_slice(native.split_off(..number.size()).expect("it fits"));
            let mut bits = u128::from_le_bytes(bytes);
            if number.is_x87() {
                bits = convert::<X87DoubleExtended, Quad>(bits);
            }
            external
                .split_off_mut(..len)
                .expect("it fits")
                .copy_from_slice(&bits.to_be_bytes()[16 - len..]);
        });
    }

    /// The reverse of [`externalize`](Self::externalize).
    pub(crate) fn internalize(&self, count: usize, mut external: &[u8], mut native: &mut [u8]) {
        self.walk_numbers(count, |number| {
            let given = external.split_off(..number.external_size()).expect("it fits");
            let mut bytes = [if number == Number::Long && given[0] > 127 { 255 } else { 0 }; 16];
            bytes[16 - given.len()..].copy_from_slice(given);
            let (mut bits, len) = (u128::from_be_bytes(bytes), number.size());
            if number.is_x87() {
                bits = convert::<Quad, X87DoubleExtended>(bits);
            }
            native
                .split_off_mut(..len)
                .expect("it fits")
                .copy_from_slice(&bits.to_le_bytes()[..len]);
        });
    }
}
