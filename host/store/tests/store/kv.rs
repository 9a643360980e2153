use std::time::Duration;

use weir_store::{Kv, StoreError};

use crate::place::Place;

on_both_stores!(
    values_are_private_to_a_pipeline_and_outlive_a_restart,
    a_value_expires_unless_it_is_set_again,
    limits_refuse_a_write_and_keep_what_was_there,
);

async fn values_are_private_to_a_pipeline_and_outlive_a_restart(place: Place) {
    let key = "it's \0 é";
    place.open().await.kv("a").set(key, &[0, 255], None).await.unwrap();
    let store = place.open().await;
    let (own, other) = (store.kv("a"), store.kv("b"));
    assert_eq!(other.get(key).await, Ok(None));
    other.delete(key).await.unwrap();
    assert_eq!(own.get(key).await, Ok(Some(vec![0, 255])));
    own.set(key, &[], Some(Duration::MAX)).await.unwrap();
    assert_eq!(own.get(key).await, Ok(Some(Vec::new())));
    own.delete(key).await.unwrap();
    assert_eq!(own.get(key).await, Ok(None));
}

async fn a_value_expires_unless_it_is_set_again(place: Place) {
    let (kv, brief) = (place.open().await.kv("a"), Duration::from_millis(200));
    kv.set("renewed", b"1", Some(brief)).await.unwrap();
    kv.set("renewed", b"2", None).await.unwrap();
    kv.set("brief", b"3", Some(brief)).await.unwrap();
    tokio::time::sleep(2 * brief).await;
    assert_eq!(kv.get("brief").await, Ok(None));
    assert_eq!(kv.get("renewed").await, Ok(Some(b"2".to_vec())));
}

async fn limits_refuse_a_write_and_keep_what_was_there(place: Place) {
    let store = place.open().await;
    let (kv, large) = (store.kv("a"), vec![7; Kv::MAX_VALUE_BYTES]);
    let long_key = "k".repeat(Kv::MAX_KEY_BYTES + 1);
    assert!(matches!(kv.set(&long_key, b"", None).await, Err(StoreError::TooLarge { what: "key", .. })));
    let too_large = vec![7; Kv::MAX_VALUE_BYTES + 1];
    assert!(matches!(kv.set("k", &too_large, None).await, Err(StoreError::TooLarge { what: "value", .. })));

    kv.set("small", b"old", None).await.unwrap();
    for key in 1..Kv::MAX_TOTAL_BYTES / Kv::MAX_VALUE_BYTES {
        kv.set(&key.to_string(), &large, None).await.unwrap();
    }
    assert!(matches!(kv.set("small", &large, None).await, Err(StoreError::KvFull { .. })));
    assert_eq!(kv.get("small").await, Ok(Some(b"old".to_vec())));
    store.kv("b").set("small", &large, None).await.unwrap();

    // Room comes back by replacing, by expiry and by deleting.
    kv.set("1", &large, Some(Duration::ZERO)).await.unwrap();
    kv.set("after expiry", &large, None).await.unwrap();
    kv.delete("2").await.unwrap();
    kv.set("after delete", &large, None).await.unwrap();
    assert!(matches!(kv.set("more", &large, None).await, Err(StoreError::KvFull { .. })));
}
