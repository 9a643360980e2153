//! Another producer's Kafka transaction, which stays open until the test ends it.

use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};

use crate::{DEADLINE, Kafka, kafka::client_config};

pub struct Transaction(ThreadedProducer<DefaultProducerContext>);

impl Transaction {
    /// Returns once the broker has its one record, in partition 0.
    pub fn open(kafka: &Kafka, topic: &str, payload: &str) -> Self {
        let mut config = client_config(kafka.servers());
        config.set("transactional.id", kafka.name("producer")).set("transaction.timeout.ms", "600000");
        let producer: ThreadedProducer<_> = config.create().expect("a producer");
        producer
            .init_transactions(DEADLINE)
            .and_then(|()| producer.begin_transaction())
            .expect("a transaction");
        producer.send(BaseRecord::<str, str>::to(topic).partition(0).payload(payload)).expect("room to send");
        producer.flush(DEADLINE).expect("the broker takes the record");
        Self(producer)
    }

    pub fn commit(self) {
        self.0.commit_transaction(DEADLINE).expect("the broker takes the commit");
    }
}
