//! Info objects.

use super::prelude::*;
use crate::objects::info::Hints;

#[export]
fn info_create(info: Out<Info>) -> Result {
    info.set(Hints::default().to_info()?)
}

#[export]
fn info_create_env(_count: c_int, _arguments: Out<Out<c_char>>, info: Out<Info>) -> Result {
    info_dup(MPI_INFO_ENV, info)
}

#[export]
fn info_dup(info: Info, new: Out<Info>) -> Result {
    new.set(info.hints()?.to_info()?)
}

#[export]
fn info_free(info: Out<Info>) -> Result {
    info.get()?.free().and_then(|()| info.set(MPI_INFO_NULL))
}

#[export]
fn info_set(info: Info, key: In<c_char>, value: In<c_char>) -> Result {
    info.hints()?.set(key.text()?, value.text()?)
}

#[export]
fn info_delete(info: Info, key: In<c_char>) -> Result {
    info.hints()?.delete(key.text()?)
}

/// Gives a key's value to `found`, if it has one.
fn look_up(
    info: Info,
    key: In<c_char>,
    flag: Out<c_int>,
    found: impl FnOnce(Vec<u8>) -> Result,
) -> Result {
    let value = info.hints()?.get(key.text()?)?;
    flag.set(value.is_some().into()).and_then(|()| value.map_or(Ok(()), found))
}

#[export]
fn info_get(
    info: Info,
    key: In<c_char>,
    most: c_int,
    value: Out<c_char>,
    flag: Out<c_int>,
) -> Result {
    look_up(info, key, flag, |text| value.set_text(i64::from(most) + 1, &text).map(drop))
}

#[export]
fn info_get_valuelen(info: Info, key: In<c_char>, len: Out<c_int>, flag: Out<c_int>) -> Result {
    look_up(info, key, flag, |text| len.set(signed(text.len())))
}

#[export]
fn info_get_string(
    info: Info,
    key: In<c_char>,
    room: Out<c_int>,
    value: Out<c_char>,
    flag: Out<c_int>,
) -> Result {
    look_up(info, key, flag, |text| {
        value.set_text(room.get()?, &text).and(room.set(signed(text.len() + 1)))
    })
}

#[export]
fn info_get_nkeys(info: Info, count: Out<c_int>) -> Result {
    count.set(signed(info.hints()?.keys().len()))
}

#[export]
fn info_get_nthkey(info: Info, index: c_int, key: Out<c_char>) -> Result {
    let keys = info.hints()?.keys();
    let found = keys
        .get(index as usize)
        .ok_or_else(|| Class::Arg.because(format!("there is no key {index} of {}", keys.len())))?;
    key.set_text(MPI_MAX_INFO_KEY + 1, found).map(drop)
}
