use weir_services::postgres::PASSWORD;
use weir_store::{Location, Store, StoreError};

use crate::place::Place;

#[tokio::test]
async fn a_second_host_cannot_open_the_same_data_dir() {
    let place = Place::sqlite();
    let first = place.open().await;
    assert_eq!(Store::open(&place.location()).await.err(), Some(StoreError::Locked(place.dir().into())));
    drop(first);
    place.open().await;
}

#[tokio::test]
async fn a_newer_or_foreign_file_is_refused_untouched() {
    let place = Place::sqlite();
    let path = place.dir().join("store.sqlite");
    drop(place.open().await);
    rusqlite::Connection::open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
    let before = std::fs::read(&path).unwrap();
    assert!(matches!(Store::open(&place.location()).await, Err(StoreError::TooNew { found: 99, .. })));
    assert_eq!(std::fs::read(&path).unwrap(), before);

    std::fs::write(&path, [b'x'; 5000]).unwrap();
    assert!(Store::open(&place.location()).await.err().unwrap().to_string().contains("store.sqlite"));
    assert_eq!(std::fs::read(&path).unwrap(), [b'x'; 5000]);
}

#[tokio::test]
async fn a_newer_postgres_store_is_refused_untouched() {
    let mut place = Place::postgres();
    place.server().sql("CREATE TABLE weir_schema AS SELECT 99 AS version").unwrap();
    assert!(matches!(Store::open(&place.location()).await, Err(StoreError::TooNew { found: 99, .. })));
    let tables = place.server().sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'");
    assert_eq!(tables.unwrap(), "weir_schema");
}

#[tokio::test]
async fn a_bad_url_is_refused_without_showing_its_password() {
    for url in [
        "postgres://u:hunter2@127.0.0.1:port/d",
        "postgres://u:a?hunter2=b@127.0.0.1/d?sslmode=sometimes",
        "postgres://u:hunter2@127.0.0.1/d?sslmode=sometimes",
        "postgres://u:hunter2@127.0.0.1/d?sslmode=verify-full&sslrootcert=/missing.pem",
        "mysql://u:hunter2@127.0.0.1/d",
    ] {
        let location = Location::Postgres(url.into());
        let error = Store::open(&location).await.err().unwrap();
        assert!(matches!(error, StoreError::BadUrl(_)), "{url}: {error}");
        assert!(!format!("{error} {error:?} {location:?}").contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn a_list_of_hosts_leads_to_the_one_that_takes_writes() {
    let (mut standby, mut primary) = (Place::postgres(), Place::postgres());
    standby.server().sql("ALTER DATABASE weir SET default_transaction_read_only = on").unwrap();
    let first = standby.server().url().trim_end_matches("/weir").to_owned();
    let second = primary.server().url().split_once('@').unwrap().1.to_owned();
    let location = Location::Postgres(format!("{first},{second}?target_session_attrs=read-write"));
    Store::open(&location).await.unwrap().kv("a").set("k", b"v", None).await.unwrap();
    assert_eq!(primary.server().sql("SELECT count(*) FROM weir_kv").unwrap(), "1");
}

#[tokio::test]
async fn tls_checks_what_the_url_asks_for() {
    let (mut place, mut stranger) = (Place::postgres(), Place::postgres());
    let server = place.server();
    let (url, ca, wrong_ca) = (server.url(), server.ca_file(), stranger.server().ca_file());
    let (ca, wrong_ca) = (ca.display(), wrong_ca.display());
    let by_name = url.replace("127.0.0.1", "localhost");
    let reach = async |url: String| {
        let store = Store::open(&Location::Postgres(url)).await.unwrap();
        store.kv("a").get("k").await.map(|_| store).map_err(|error| error.to_string())
    };

    let verified = reach(format!("{url}?sslmode=verify-full&sslrootcert={ca}")).await.unwrap();
    let encrypted = "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
                     WHERE application_name = 'weir'";
    assert_eq!(server.sql(encrypted).unwrap(), "t");
    drop(verified);
    reach(format!("{url}?sslmode=require")).await.unwrap();
    reach(format!("{url}?sslmode=disable")).await.unwrap();
    reach(format!("{by_name}?sslmode=verify-ca&sslrootcert={ca}")).await.unwrap();
    for refused in [
        format!("{by_name}?sslmode=verify-full&sslrootcert={ca}"),
        format!("{url}?sslmode=verify-full&sslrootcert={wrong_ca}"),
        format!("{url}?sslmode=require&sslrootcert={wrong_ca}"),
    ] {
        let error = reach(refused).await.err().unwrap();
        assert!(error.contains("certificate") && !error.contains(PASSWORD), "{error}");
    }
}
