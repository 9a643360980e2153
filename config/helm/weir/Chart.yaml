apiVersion: v2
name: weir
description: A consumer worker for Kafka, RabbitMQ and RocketMQ that runs sandboxed WebAssembly handlers
type: application
version: 0.2.0-dev
appVersion: 0.2.0-dev
kubeVersion: ">=1.27.0-0"
