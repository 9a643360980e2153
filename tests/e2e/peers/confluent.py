"""For the other scripts: Confluent's own clients, for the broker and the registry in `argv`."""

import sys
import uuid

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.serialization import MessageField, SerializationContext

SERVERS, REGISTRY_URL, *ARGS = sys.argv[1:]
REGISTRY = SchemaRegistryClient({"url": REGISTRY_URL})
BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}


def key_of(topic):
    return SerializationContext(topic, MessageField.KEY)


def value_of(topic):
    return SerializationContext(topic, MessageField.VALUE)


def produce(records):
    """Each is the arguments of `Producer.produce`."""
    producer, errors = Producer({"bootstrap.servers": SERVERS, "enable.idempotence": True}), []
    for record in records:
        producer.produce(**record, on_delivery=lambda error, _: errors.append(error))
    assert producer.flush(60) == 0 and not any(errors), errors


def read(topic, count):
    consumer = Consumer({"bootstrap.servers": SERVERS, "group.id": str(uuid.uuid4())})
    consumer.assign([TopicPartition(topic, 0, 0)])
    messages = consumer.consume(count, 60)
    consumer.close()
    assert len(messages) == count and not any(message.error() for message in messages), len(messages)
    return messages
