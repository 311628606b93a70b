//! Handles. Each is an `int`, whose top six bits say whether it is predefined, and what kind it names.

use std::ffi::c_int;

/// The bits of a handle that tell the objects of one kind apart.
pub const NUMBER_BITS: u32 = 26;
/// The numbers below this are left alone, since the pair datatypes have some.
pub const FIRST_NUMBER: u32 = 16;

pub trait Handle: Copy + PartialEq {
    /// The top bits of those that the program makes.
    const PREFIX: u32;
    const NOUN: &str;
    fn bits(self) -> u32;
    fn of(bits: u32) -> Self;

    #[inline(always)]
    fn numbered(number: u32) -> Self {
        Self::of(Self::PREFIX | number)
    }

    /// The reverse of [`numbered`](Self::numbered), or else a number that is out of range.
    #[inline(always)]
    fn number(self) -> u32 {
        self.bits() ^ Self::PREFIX
    }
}

macro_rules! handles {
    ($($name:ident $prefix:literal $noun:literal,)*) => {$(
        #[derive(Clone, Copy, PartialEq, Eq)]
        #[repr(transparent)]
        pub struct $name(c_int);

        impl $name {
            pub const fn from_bits(bits: u32) -> Self {
                Self(bits as c_int)
            }
        }

        impl Handle for $name {
            const PREFIX: u32 = $prefix;
            const NOUN: &str = $noun;

            #[inline(always)]
            fn bits(self) -> u32 {
                self.0 as u32
            }

            #[inline(always)]
            fn of(bits: u32) -> Self {
                Self::from_bits(bits)
            }
        }
    )*};
}

handles! {
    Comm 0x84000000 "communicator",
    Group 0x88000000 "group",
    Datatype 0x8c000000 "datatype",
    Errhandler 0x94000000 "error handler",
    Op 0x98000000 "operation",
    Info 0x9c000000 "info object",
    Win 0xa0000000 "window",
    Keyval 0xa4000000 "attribute key",
    Request 0xac000000 "request",
    Message 0xec000000 "message",
}

/// A send that ended as it began. It takes no room in any table.
pub const SENT: Request = Request::from_bits(0x6c000001);

impl Datatype {
    /// A number below 128 that differs among the predefined ones.
    #[inline(always)]
    pub fn slot(self) -> usize {
        let bits = self.bits();
        (if bits >> 31 == 0 { bits } else { !bits }) as usize & 0x7f
    }
}

/// Unlike the others, it is a pointer.
pub type File = usize;
