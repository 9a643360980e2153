//! A few requests of Kafka's protocol, for header names and commit metadata that are not UTF-8.
//! rust-rdkafka can neither write nor read those.
//!
//! They are for the first partition of a topic, on a cluster of one broker.

use std::{
    io::{Read, Write},
    net::TcpStream,
    time::SystemTime,
};

use bytes::{Buf, BufMut};
use flate2::read::GzDecoder;

use crate::{DEADLINE, Record, eventually};

/// A request's key and version: the oldest that Kafka 4 takes.
type Api = [i16; 2];
const PRODUCE: Api = [0, 3];
const FETCH: Api = [1, 4];
const OFFSET_COMMIT: Api = [8, 2];
const FIND_COORDINATOR: Api = [10, 1];

/// Returns once the broker has acknowledged it.
#[track_caller]
pub fn produce(server: &str, topic: &str, record: &Record) {
    let mut request = Vec::new();
    request.put_i16(-1); // No transaction.
    request.put_i16(-1); // All replicas acknowledge.
    request.put_i32(DEADLINE.as_millis() as i32);
    let partition_bytes = put_partition(&mut request, topic);
    let batch = batch_of(record);
    request.put_i32(batch.len() as i32);
    request.extend(batch);
    let answer = call(server, PRODUCE, &request);
    assert_eq!((&answer[partition_bytes..]).get_i16(), 0, "producing to {topic}");
}

/// Everything that the partition holds now.
#[track_caller]
pub fn read(server: &str, topic: &str) -> Vec<Record> {
    const MAX_BYTES: i32 = 32 << 20;
    let mut request = Vec::new();
    // Not a replica, no wait, no least size.
    [-1, 0, 0, MAX_BYTES].into_iter().for_each(|field| request.put_i32(field));
    request.put_i8(0); // Uncommitted records too.
    let partition_bytes = put_partition(&mut request, topic);
    request.put_i64(0); // The first offset.
    request.put_i32(MAX_BYTES);
    let answer = call(server, FETCH, &request);

    let mut rest = &answer[4 + partition_bytes..];
    assert_eq!(rest.get_i16(), 0, "reading {topic}");
    let (end, _stable_end, aborted, _length) =
        (rest.get_i64(), rest.get_i64(), rest.get_i32(), rest.get_i32());
    assert!(aborted <= 0, "{topic} has transactions");
    let mut records = Vec::new();
    while !rest.is_empty() {
        let (_offset, length) = (rest.get_i64(), rest.get_i32());
        records.extend(records_in(rest.split_off(..length as usize).expect("a whole batch")));
    }
    assert_eq!(records.len() as i64, end, "one fetch brings all of {topic}");
    records
}

/// For a group without members.
#[track_caller]
pub fn commit(server: &str, group: &str, topic: &str, offset: i64, metadata: &[u8]) {
    let mut named = Vec::new();
    put_string(&mut named, group.as_bytes());
    let mut request = named.clone();
    request.put_i32(-1); // No generation,
    put_string(&mut request, b""); // and no member.
    request.put_i64(-1); // The broker's retention.
    let partition_bytes = put_partition(&mut request, topic);
    request.put_i64(offset);
    put_string(&mut request, metadata);
    eventually("the broker takes the commit", || {
        // A new broker makes its topic for commits when it is first asked for a group's coordinator.
        call(server, FIND_COORDINATOR, &[&named[..], &[0]].concat());
        (&call(server, OFFSET_COMMIT, &request)[partition_bytes..]).get_i16() == 0
    });
}

fn call(server: &str, api: Api, body: &[u8]) -> Vec<u8> {
    let mut request = Vec::new();
    api.into_iter().for_each(|field| request.put_i16(field));
    request.put_i32(0); // The correlation id.
    put_string(&mut request, b"weir-tests");
    request.extend(body);
    let exchange = || {
        let mut stream = TcpStream::connect(server)?;
        stream.set_read_timeout(Some(DEADLINE))?;
        stream.write_all(&[&(request.len() as i32).to_be_bytes(), &request[..]].concat())?;
        let mut length_and_id = [0; 8];
        stream.read_exact(&mut length_and_id)?;
        let mut answer = vec![0; (&length_and_id[..]).get_i32() as usize - 4];
        stream.read_exact(&mut answer).map(|()| answer)
    };
    exchange().unwrap_or_else(|error| panic!("request {api:?} to Kafka at {server}: {error}"))
}

/// A list of one topic with one partition. Returns its length, since the answer repeats it.
fn put_partition(out: &mut Vec<u8>, topic: &str) -> usize {
    let start = out.len();
    out.put_i32(1);
    put_string(out, topic.as_bytes());
    out.put_i32(1);
    out.put_i32(0);
    out.len() - start
}

fn put_string(out: &mut Vec<u8>, bytes: &[u8]) {
    out.put_i16(bytes.len() as i16);
    out.extend(bytes);
}

fn batch_of(record: &Record) -> Vec<u8> {
    let mut fields = vec![0; 3]; // Attributes, and the differences in time and offset.
    put_bytes(&mut fields, record.key.as_deref());
    put_bytes(&mut fields, record.payload.as_deref());
    put_varint(&mut fields, record.headers.len() as i64);
    for (name, value) in &record.headers {
        put_bytes(&mut fields, Some(name));
        put_bytes(&mut fields, value.as_deref());
    }

    let now_ms = SystemTime::UNIX_EPOCH.elapsed().expect("a clock").as_millis() as i64;
    let mut checked = vec![0; 6]; // Attributes, and the last difference in offset.
    (0..2).for_each(|_| checked.put_i64(record.timestamp_ms.unwrap_or(now_ms)));
    checked.put_bytes(0xff, 14); // No producer id, epoch or sequence.
    checked.put_i32(1);
    put_bytes(&mut checked, Some(&fields));

    let mut batch = vec![0; 8]; // The first offset.
    batch.put_i32(9 + checked.len() as i32);
    batch.put_i32(-1); // No leader epoch.
    batch.put_i8(2); // The format.
    batch.put_u32(crc32c(&checked));
    [batch, checked].concat()
}

/// `batch` begins behind its length.
fn records_in(batch: &[u8]) -> Vec<Record> {
    let (attributes, count, stored) = ((&batch[9..]).get_i16(), (&batch[45..]).get_i32(), &batch[49..]);
    let mut all = Vec::new();
    match attributes & 7 {
        0 => all.extend(stored),
        1 => _ = GzDecoder::new(stored).read_to_end(&mut all).expect("gzip"),
        codec => panic!("a batch is compressed with codec {codec}"),
    }
    let rest = &mut &all[..];
    let record = |_| {
        let _length_attributes_time_and_offset = [(); 4].map(|()| get_varint(rest));
        let (key, payload) = (get_bytes(rest), get_bytes(rest));
        let headers = (0..get_varint(rest)).map(|_| (get_bytes(rest).expect("a name"), get_bytes(rest)));
        Record { partition: Some(0), timestamp_ms: None, key, payload, headers: headers.collect() }
    };
    (0..count).map(record).collect()
}

fn put_varint(out: &mut Vec<u8>, number: i64) {
    leb128::write::unsigned(out, ((number << 1) ^ (number >> 63)) as u64).expect("writing to memory");
}

fn get_varint(rest: &mut &[u8]) -> i64 {
    let zigzag = leb128::read::unsigned(rest).expect("a varint");
    (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
}

fn put_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put_varint(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend(bytes.unwrap_or_default());
}

fn get_bytes(rest: &mut &[u8]) -> Option<Vec<u8>> {
    let length = usize::try_from(get_varint(rest)).ok()?;
    Some(rest.split_off(..length).expect("a whole field").to_vec())
}

fn crc32c(bytes: &[u8]) -> u32 {
    let shift = |crc: u32, _| (crc >> 1) ^ ((crc & 1) * 0x82f6_3b78);
    !bytes.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift))
}
