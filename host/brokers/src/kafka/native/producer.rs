//! Writing records, alone or in transactions.

use std::{ptr, time::Duration};

use sys::{rd_kafka_vtype_t as Field, rd_kafka_vu_s__bindgen_ty_1 as Value};
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use weir_core::Publish;

use super::{
    Client, c_string, check_owned, millis,
    receipt::{Receipt, Ticket},
    sys,
};
use crate::kafka::fault::{Code, Fault};

impl Client {
    /// Queues a copy of `record`, which holds `room` until the broker has answered.
    pub fn produce(&self, record: &Publish, room: Option<OwnedSemaphorePermit>) -> Result<Receipt, Fault> {
        let topic = c_string(&record.topic)?;
        let (answer, receipt) = oneshot::channel();
        let ticket = Box::into_raw(Box::new(Ticket { answer, _room: room }));
        let parts =
            |bytes: Option<&[u8]>| bytes.map_or((ptr::null(), 0), |bytes| (bytes.as_ptr(), bytes.len()));
        let memory = |bytes| {
            let (start, size) = parts(bytes);
            Value {
                mem: sys::rd_kafka_vu_s__bindgen_ty_1__bindgen_ty_1 { ptr: start.cast_mut().cast(), size },
            }
        };
        // SAFETY: all bytes are copied. The headers and the ticket become librdkafka's only on success.
        unsafe {
            let headers = sys::rd_kafka_headers_new(record.headers.len());
            for header in &record.headers {
                let (name, (value, len)) = (&header.name, parts(header.value.as_deref()));
                sys::rd_kafka_header_add(
                    headers,
                    name.as_ptr().cast(),
                    name.len() as isize,
                    value.cast(),
                    len as isize,
                );
            }
            let fields = [
                (Field::RD_KAFKA_VTYPE_TOPIC, Value { cstr: topic.as_ptr() }),
                (Field::RD_KAFKA_VTYPE_MSGFLAGS, Value { i: sys::RD_KAFKA_MSG_F_COPY }),
                (Field::RD_KAFKA_VTYPE_KEY, memory(record.key.as_deref())),
                (Field::RD_KAFKA_VTYPE_VALUE, memory(record.payload.as_deref())),
                (Field::RD_KAFKA_VTYPE_HEADERS, Value { headers }),
                (Field::RD_KAFKA_VTYPE_OPAQUE, Value { ptr: ticket.cast() }),
            ]
            .map(|(vtype, u)| sys::rd_kafka_vu_t { vtype, u });
            check_owned(sys::rd_kafka_produceva(self.raw(), fields.as_ptr(), fields.len())).inspect_err(
                |_| {
                    sys::rd_kafka_headers_destroy(headers);
                    drop(Box::from_raw(ticket));
                },
            )?;
        }
        Ok(receipt)
    }

    /// Refuses the records that are not under way. A client that has failed would keep them until they time out.
    pub fn give_up_unsent(&self) {
        // SAFETY: the client is alive.
        unsafe {
            sys::rd_kafka_purge(self.raw(), sys::RD_KAFKA_PURGE_F_QUEUE | sys::RD_KAFKA_PURGE_F_NON_BLOCKING)
        };
    }

    /// Blocks. Fences every earlier producer with this transactional id, and ends its transaction.
    pub fn take_over_transactions(&self, wait: Duration) -> Result<(), Fault> {
        // SAFETY: the error is ours.
        unsafe { check_owned(sys::rd_kafka_init_transactions(self.raw(), millis(wait))) }
    }

    /// Blocks. Readers of committed records see all of these or none.
    pub fn write_atomically(&self, records: &[Publish], wait: Duration) -> Result<(), Fault> {
        // SAFETY: the errors are ours.
        unsafe {
            check_owned(sys::rd_kafka_begin_transaction(self.raw()))?;
            self.write_all(records)
                .and_then(|()| check_owned(sys::rd_kafka_commit_transaction(self.raw(), millis(wait))))
                .inspect_err(|_| drop(check_owned(sys::rd_kafka_abort_transaction(self.raw(), millis(wait)))))
        }
    }

    /// Blocks, for `message.timeout.ms` at most.
    fn write_all(&self, records: &[Publish]) -> Result<(), Fault> {
        let receipts =
            records.iter().map(|record| self.produce(record, None)).collect::<Result<Vec<_>, _>>()?;
        receipts.into_iter().try_for_each(|receipt| {
            match receipt.blocking_recv().map_err(|_| Fault::timed_out())? {
                // The transaction has failed. librdkafka refuses to commit it, and only then says why.
                Err(Fault { code: Code::PurgeQueue | Code::PurgeInflight, .. }) => Ok(()),
                verdict => verdict,
            }
        })
    }
}
