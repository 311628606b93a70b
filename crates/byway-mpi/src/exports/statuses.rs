//! Reading and setting statuses.

use super::prelude::*;

#[export]
fn test_cancelled(status: In<Status>, flag: Out<c_int>) -> Result {
    flag.set(status.get()?.is_cancelled().into())
}

#[export]
fn status_set_cancelled(status: Out<Status>, flag: c_int) -> Result {
    status.set(status.get().map(|it| it.with(it.size(), flag != 0))?)
}

#[export]
fn get_count<C: Count>(status: In<Status>, datatype: Datatype, count: Out<C>) -> Result {
    let (len, size) = (status.get()?.size(), datatype.get()?.size());
    count.set(C::or_undefined(len.is_multiple_of(size).then(|| len / size.max(1))))
}

#[export(Get_elements_x)]
fn get_elements<C: Count>(status: In<Status>, datatype: Datatype, count: Out<C>) -> Result {
    count.set(C::or_undefined(datatype.get()?.elements_in(status.get()?.size())))
}

#[export(Status_set_elements_x)]
fn status_set_elements<C: Count>(status: Out<Status>, datatype: Datatype, count: C) -> Result {
    let len = datatype.get()?.len_of(count.count()?);
    status.set(status.get().map(|it| it.with(len, it.is_cancelled()))?)
}

#[export]
fn status_c2f(status: In<Status>, fortran: Out<c_int>) -> Result {
    fortran.fill(5, status.get()?.to_fortran())
}

#[export]
fn status_f2c(fortran: In<c_int>, status: Out<Status>) -> Result {
    status.set(Status::from_fortran(fortran.slice(5)?.try_into().expect("it has five")))
}

#[export]
fn status_get_source(status: In<Status>, source: Out<c_int>) -> Result {
    source.set(status.get()?.source())
}

#[export]
fn status_set_source(status: Out<Status>, source: c_int) -> Result {
    status.set(status.get()?.with_source(source))
}

#[export]
fn status_get_tag(status: In<Status>, tag: Out<c_int>) -> Result {
    tag.set(status.get()?.tag())
}

#[export]
fn status_set_tag(status: Out<Status>, tag: c_int) -> Result {
    status.set(status.get()?.with_tag(tag))
}

#[export]
fn status_get_error(status: In<Status>, error: Out<c_int>) -> Result {
    error.set(status.get()?.error())
}

#[export]
fn status_set_error(status: Out<Status>, error: c_int) -> Result {
    status.set(status.get()?.with_error(error))
}
