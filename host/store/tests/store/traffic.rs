//! The traffic history.

use std::{fs, path::Path};

use jiff::Timestamp;
use weir_store::Traffic;

use crate::{control::host, place::Place};

on_both_stores!(a_period_is_written_once_and_kept_for_two_weeks, the_history_of_the_first_release_is_read);

async fn a_period_is_written_once_and_kept_for_two_weeks(place: Place) {
    let fleet = host(&place, "a").await;
    let present = Timestamp::now().as_second().cast_unsigned() / 300;
    let days_ago =
        |days: u64, produced| Traffic { period: present - days * 288, produced, succeeded: 7, mean_lag: 3 };
    for traffic in [days_ago(0, 10), days_ago(0, 11), days_ago(15, 30), days_ago(13, 20)] {
        fleet.record_traffic("orders", traffic).await.unwrap();
    }
    fleet.record_traffic("audit", days_ago(0, 99)).await.unwrap();
    assert_eq!(fleet.traffic("orders").await.unwrap(), [days_ago(15, 30), days_ago(13, 20), days_ago(0, 10)]);

    fleet.prune(&[]).await.unwrap();
    assert_eq!(fleet.traffic("orders").await.unwrap(), [days_ago(13, 20), days_ago(0, 10)]);
}

async fn the_history_of_the_first_release_is_read(place: Place) {
    let release = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/frozen/0.1.0");
    match &place.server {
        Some(server) => server.load(&release.join("postgres.sql")).unwrap(),
        None => {
            fs::copy(release.join("sqlite/fleet.sqlite"), place.dir().join("fleet.sqlite")).unwrap();
        }
    }
    let stored = Traffic { period: 13_674_816, produced: 10, succeeded: 7, mean_lag: 3 };
    assert_eq!(host(&place, "a").await.traffic("retired").await.unwrap(), [stored]);
}
