//! The names, attributes, hints and error handlers of communicators, windows and datatypes.

use super::prelude::*;
use crate::entry::{self, Owner};
use crate::objects::attributes::{self, CopyFunction, DeleteFunction};
use crate::objects::codes;
use crate::objects::handler::{self, CommErrhandlerFunction, WinErrhandlerFunction};

fn get_name(object: impl Annotated, name: Out<c_char>, len: Out<c_int>) -> Result {
    len.set(name.set_text(MPI_MAX_OBJECT_NAME, &object.annotations()?.name())?)
}

/// `predefined` is the value, if the key is one of the standard's.
fn get_attribute<H: Annotated>(
    object: H,
    key: Keyval,
    predefined: Option<Option<u64>>,
    value: OutPointer,
    flag: Out<c_int>,
) -> Result {
    let annotations = object.annotations()?;
    let found = predefined.map_or_else(|| annotations.attributes().get::<H>(key), Ok)?;
    flag.set(found.is_some().into()).and_then(|()| found.map_or(Ok(()), |it| value.set(it)))
}

fn free_key<H: Handle>(key: Out<Keyval>) -> Result {
    attributes::free_key::<H>(key.get()?)
        .and_then(|()| key.set(Keyval::of(MPI_KEYVAL_INVALID as u32)))
}

fn set_handler<H: Annotated>(object: H, handler: Errhandler) -> Result {
    let annotations = object.annotations()?;
    handler.check_for::<H>().map(|()| annotations.set_handler(handler))
}

#[export]
fn errhandler_free(handler: Out<Errhandler>) -> Result {
    handler.get()?.check().and_then(|()| handler.set(MPI_ERRHANDLER_NULL))
}

#[export]
fn comm_get_name(comm: Comm, name: Out<c_char>, len: Out<c_int>) -> Result {
    get_name(comm, name, len)
}

#[export]
fn comm_set_name(comm: Comm, name: In<c_char>) -> Result {
    comm.get()?.set_name(&String::from_utf8_lossy(name.text()?));
    comm.annotations()?.set_name(name.text()?);
    Ok(())
}

#[export(Keyval_create)]
fn comm_create_keyval(
    copy: CopyFunction,
    delete: DeleteFunction,
    key: Out<Keyval>,
    state: Dest,
) -> Result {
    key.set(attributes::create_key::<Comm>(copy, delete, state.address())?)
}

#[export(Keyval_free)]
fn comm_free_keyval(key: Out<Keyval>) -> Result {
    free_key::<Comm>(key)
}

#[export(Attr_get)]
fn comm_get_attr(comm: Comm, key: Keyval, value: OutPointer, flag: Out<c_int>) -> Result {
    let address = |value: &'static c_int| Some(std::ptr::from_ref(value) as u64);
    let predefined = match key.bits() as c_int {
        MPI_TAG_UB => Some(address(&c_int::MAX)),
        MPI_HOST => Some(address(&MPI_PROC_NULL)),
        MPI_IO => Some(address(&MPI_ANY_SOURCE)),
        MPI_WTIME_IS_GLOBAL => Some(address(&0)),
        MPI_LASTUSEDCODE => Some(Some(codes::LAST_USED.as_ptr() as u64)),
        MPI_UNIVERSE_SIZE | MPI_APPNUM => Some(None),
        _ => None,
    };
    get_attribute(comm, key, predefined, value, flag)
}

#[export(Attr_put)]
fn comm_set_attr(comm: Comm, key: Keyval, value: Dest) -> Result {
    comm.annotations()?.attributes().set(comm, key, value.address())
}

#[export(Attr_delete)]
fn comm_delete_attr(comm: Comm, key: Keyval) -> Result {
    comm.annotations()?.attributes().delete(comm, key)
}

#[export]
fn comm_get_info(comm: Comm, info: Out<Info>) -> Result {
    info.set(comm.annotations()?.hints().to_info()?)
}

#[export]
fn comm_set_info(comm: Comm, info: Info) -> Result {
    comm.annotations()?.hints().update(info)
}

#[export(Errhandler_create)]
fn comm_create_errhandler(function: CommErrhandlerFunction, new: Out<Errhandler>) -> Result {
    new.set(handler::create::<Comm>(function)?)
}

#[export(Errhandler_get)]
fn comm_get_errhandler(comm: Comm, handler: Out<Errhandler>) -> Result {
    handler.set(comm.annotations()?.handler())
}

#[export(Errhandler_set)]
fn comm_set_errhandler(comm: Comm, handler: Errhandler) -> Result {
    set_handler(comm, handler)
}

#[export]
fn comm_call_errhandler(comm: Comm, code: c_int) -> Result {
    comm.annotations().map(|_| entry::raise(comm.handler(), code))
}

#[export]
fn win_get_name(win: Win, name: Out<c_char>, len: Out<c_int>) -> Result {
    get_name(win, name, len)
}

#[export]
fn win_set_name(win: Win, name: In<c_char>) -> Result {
    win.get()?.window().comm().set_name(&String::from_utf8_lossy(name.text()?));
    win.annotations()?.set_name(name.text()?);
    Ok(())
}

#[export]
fn win_create_keyval(
    copy: CopyFunction,
    delete: DeleteFunction,
    key: Out<Keyval>,
    state: Dest,
) -> Result {
    key.set(attributes::create_key::<Win>(copy, delete, state.address())?)
}

#[export]
fn win_free_keyval(key: Out<Keyval>) -> Result {
    free_key::<Win>(key)
}

#[export]
fn win_get_attr(win: Win, key: Keyval, value: OutPointer, flag: Out<c_int>) -> Result {
    get_attribute(
        win,
        key,
        win.get()?.predefined_attribute(key.bits() as c_int).map(Some),
        value,
        flag,
    )
}

#[export]
fn win_set_attr(win: Win, key: Keyval, value: Dest) -> Result {
    win.annotations()?.attributes().set(win, key, value.address())
}

#[export]
fn win_delete_attr(win: Win, key: Keyval) -> Result {
    win.annotations()?.attributes().delete(win, key)
}

#[export]
fn win_get_info(win: Win, info: Out<Info>) -> Result {
    info.set(win.annotations()?.hints().to_info()?)
}

#[export]
fn win_set_info(win: Win, info: Info) -> Result {
    win.annotations()?.hints().update(info)
}

#[export]
fn win_create_errhandler(function: WinErrhandlerFunction, new: Out<Errhandler>) -> Result {
    new.set(handler::create::<Win>(function)?)
}

#[export]
fn win_get_errhandler(win: Win, handler: Out<Errhandler>) -> Result {
    handler.set(win.annotations()?.handler())
}

#[export]
fn win_set_errhandler(win: Win, handler: Errhandler) -> Result {
    set_handler(win, handler)
}

#[export]
fn win_call_errhandler(win: Win, code: c_int) -> Result {
    win.annotations().map(|_| entry::raise(win.handler(), code))
}

#[export]
fn type_get_name(datatype: Datatype, name: Out<c_char>, len: Out<c_int>) -> Result {
    get_name(datatype, name, len)
}

#[export]
fn type_set_name(datatype: Datatype, name: In<c_char>) -> Result {
    datatype.annotations()?.set_name(name.text()?);
    Ok(())
}

#[export]
fn type_create_keyval(
    copy: CopyFunction,
    delete: DeleteFunction,
    key: Out<Keyval>,
    state: Dest,
) -> Result {
    key.set(attributes::create_key::<Datatype>(copy, delete, state.address())?)
}

#[export]
fn type_free_keyval(key: Out<Keyval>) -> Result {
    free_key::<Datatype>(key)
}

#[export]
fn type_get_attr(datatype: Datatype, key: Keyval, value: OutPointer, flag: Out<c_int>) -> Result {
    get_attribute(datatype, key, None, value, flag)
}

#[export]
fn type_set_attr(datatype: Datatype, key: Keyval, value: Dest) -> Result {
    datatype.annotations()?.attributes().set(datatype, key, value.address())
}

#[export]
fn type_delete_attr(datatype: Datatype, key: Keyval) -> Result {
    datatype.annotations()?.attributes().delete(datatype, key)
}
