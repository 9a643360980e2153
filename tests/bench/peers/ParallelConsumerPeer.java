import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelConsumerOptions.ProcessingOrder;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.util.List;
import org.apache.kafka.clients.consumer.Consumer;

/** Confluent's Parallel Consumer in key order: a thread for each waiting call, and batches for quick work. */
final class ParallelConsumerPeer {
    private static final int BATCH = 500;
    private static final int BUFFER = 20_000;

    private ParallelConsumerPeer() {}

    static AutoCloseable start(Consumer<String, byte[]> consumer, String topic, int concurrency, Work work) {
        var options = ParallelConsumerOptions.<String, byte[]>builder()
                .consumer(consumer)
                .ordering(ProcessingOrder.KEY)
                .maxConcurrency(concurrency)
                .batchSize(work.waits() ? 1 : BATCH)
                .messageBufferSize(BUFFER)
                .commitInterval(Peer.COMMIT_INTERVAL)
                .build();
        var processor = ParallelStreamProcessor.createEosStreamProcessor(options);
        processor.subscribe(List.of(topic));
        processor.poll(batch -> batch.forEach(record -> work.handle(record.value())));
        return processor::closeDontDrainFirst;
    }
}
