import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.TopicPartition;

/**
 * Kafka's own client, with a virtual thread for each share of the keys. It commits a poll once all of it,
 * and all before it, is done. It has no retries, dead letters or care for rebalances.
 */
final class KeyHashedPool {
    private static final int MOST_POLLS_IN_FLIGHT = 40;

    private record Poll(CountDownLatch unfinished, Map<TopicPartition, OffsetAndMetadata> next) {}

    private record Share(List<byte[]> payloads, Poll poll) {}

    private final List<BlockingQueue<Share>> lanes = new ArrayList<>();
    private final List<Thread> workers = new ArrayList<>();
    private final ArrayDeque<Poll> polls = new ArrayDeque<>();
    private volatile boolean stopped;

    private KeyHashedPool() {}

    static AutoCloseable start(Consumer<String, byte[]> consumer, String topic, int concurrency, Work work) {
        KeyHashedPool pool = new KeyHashedPool();
        for (int index = 0; index < concurrency; index++) {
            BlockingQueue<Share> lane = new LinkedBlockingQueue<>();
            pool.lanes.add(lane);
            pool.workers.add(Thread.ofVirtual().start(() -> pool.serve(lane, work)));
        }
        consumer.subscribe(List.of(topic));
        Thread poller = Thread.ofPlatform().start(() -> pool.consume(consumer));
        return () -> {
            pool.stopped = true;
            poller.join();
            for (Thread worker : pool.workers) {
                worker.join();
            }
        };
    }

    private void serve(BlockingQueue<Share> lane, Work work) {
        try {
            for (Share share = lane.take(); share.poll() != null; share = lane.take()) {
                share.payloads().forEach(work::handle);
                share.poll().unfinished().countDown();
            }
        } catch (InterruptedException error) {
            throw new IllegalStateException(error);
        }
    }

    private void consume(Consumer<String, byte[]> consumer) {
        Map<TopicPartition, OffsetAndMetadata> finished = new HashMap<>();
        long commitAt = System.nanoTime();
        try (consumer) {
            while (!stopped) {
                if (polls.size() >= MOST_POLLS_IN_FLIGHT) {
                    polls.getFirst().unfinished().await();
                } else {
                    spread(consumer.poll(Duration.ofMillis(10)));
                }
                while (!polls.isEmpty() && polls.getFirst().unfinished().getCount() == 0) {
                    finished.putAll(polls.removeFirst().next());
                }
                if (!finished.isEmpty() && System.nanoTime() >= commitAt) {
                    consumer.commitAsync(Map.copyOf(finished), null);
                    finished.clear();
                    commitAt = System.nanoTime() + Peer.COMMIT_INTERVAL.toNanos();
                }
            }
        } catch (InterruptedException error) {
            throw new IllegalStateException(error);
        }
        lanes.forEach(lane -> lane.add(new Share(List.of(), null)));
    }

    private void spread(ConsumerRecords<String, byte[]> records) {
        Map<Integer, List<byte[]>> shares = new HashMap<>();
        Map<TopicPartition, OffsetAndMetadata> next = new HashMap<>();
        for (TopicPartition partition : records.partitions()) {
            var ofPartition = records.records(partition);
            for (var record : ofPartition) {
                int lane = Math.floorMod(record.key().hashCode(), lanes.size());
                shares.computeIfAbsent(lane, unused -> new ArrayList<>()).add(record.value());
            }
            next.put(partition, new OffsetAndMetadata(ofPartition.getLast().offset() + 1));
        }
        if (!shares.isEmpty()) {
            Poll poll = new Poll(new CountDownLatch(shares.size()), next);
            polls.addLast(poll);
            shares.forEach((lane, payloads) -> lanes.get(lane).add(new Share(payloads, poll)));
        }
    }
}
