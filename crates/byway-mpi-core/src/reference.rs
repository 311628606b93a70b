//! A shared pointer that counts nothing for what lives for ever.

use std::ops::Deref;
use std::sync::Arc;

/// Most calls name only predefined objects, and a count would cost them two atomic instructions each.
pub enum Ref<T: 'static> {
    Static(&'static T),
    Counted(Arc<T>),
}

impl<T> Ref<T> {
    pub fn new(value: T) -> Self {
        Self::Counted(Arc::new(value))
    }

    pub fn leak(value: T) -> Self {
        Self::Static(Box::leak(Box::new(value)))
    }
}

impl<T> Clone for Ref<T> {
    #[inline(always)]
    fn clone(&self) -> Self {
        match self {
            Self::Static(value) => Self::Static(value),
            Self::Counted(value) => Self::Counted(value.clone()),
        }
    }
}

impl<T> Deref for Ref<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        match self {
            Self::Static(value) => value,
            Self::Counted(value) => value,
        }
    }
}
