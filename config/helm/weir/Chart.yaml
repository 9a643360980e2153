apiVersion: v2
name: weir
description: A consumer worker for Kafka, RabbitMQ and RocketMQ that runs sandboxed WebAssembly handlers
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
