//! The records of every benchmark: valid orders of one size, the same on every run.

use weir_test_support::Record;

pub const KEYS: u64 = 100_000;
const ORDER_BYTES: usize = 200;
pub const ID_HEADER: &str = "message-id";

pub fn order(number: u64) -> Record {
    order_among(KEYS, number)
}

/// Keys come at random. In turn, no message would ever have to wait for its key.
pub fn order_among(keys: u64, number: u64) -> Record {
    order_of(fastrand::Rng::with_seed(!number).u64(..keys), number)
}

pub fn order_of(key: u64, number: u64) -> Record {
    let (amount, sku) = (1000 + number % 9000, number % 99_991);
    let payload = format!(
        concat!(
            r#"{{"id":"order-{number:032}","customer":"customer-{key:015}","amount":{amount},"currency":"EUR","#,
            r#""items":[{{"sku":"sku-{sku:09}","quantity":2}},{{"sku":"sku-{key:09}","quantity":1}}]}}"#,
        ),
        number = number,
        key = key,
        amount = amount,
        sku = sku,
    );
    assert_eq!(payload.len(), ORDER_BYTES);
    Record::keyed(format!("customer-{key}"), payload)
}

/// With a random 128-bit id, which depends only on the number.
pub fn order_with_id(number: u64) -> Record {
    order(number).with_header(ID_HEADER, format!("{:032x}", fastrand::Rng::with_seed(number).u128(..)))
}

/// Ten times the size, through more items.
pub fn large_order(number: u64) -> Record {
    let mut record = order(number);
    let payload = record.payload.get_or_insert_default();
    let end = payload.split_off(payload.len() - "]}".len());
    while payload.len() + end.len() < 10 * ORDER_BYTES {
        payload.extend(format!(r#",{{"sku":"sku-{:09}","quantity":1}}"#, payload.len()).bytes());
    }
    payload.extend(end);
    record
}
