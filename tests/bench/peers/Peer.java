import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * Runs one Java contender: {@code NAME SERVERS TOPIC GROUP WAIT_MS CONCURRENCY}.
 *
 * <p>It first warms the JIT in a group of its own. It then prints "warm", consumes as GROUP until
 * SIGTERM, and prints how many records it handled.
 */
public final class Peer {
    static final Duration COMMIT_INTERVAL = Duration.ofMillis(200);
    private static final Duration WARM_UP = Duration.ofSeconds(8);
    private static final Duration LONGEST_RUN = Duration.ofMinutes(30);

    private Peer() {}

    public static void main(String[] args) throws Exception {
        Work warmUp = new Work(Integer.parseInt(args[4]));
        AutoCloseable warming = start(args, args[3] + "-warm-up", warmUp);
        Thread.sleep(WARM_UP);
        warming.close();
        System.out.println("warm");

        Work work = new Work(Integer.parseInt(args[4]));
        Runtime.getRuntime().addShutdownHook(new Thread(() -> System.out.println(work.handled())));
        start(args, args[3], work);
        Thread.sleep(LONGEST_RUN);
        System.exit(1);
    }

    private static AutoCloseable start(String[] args, String group, Work work) {
        Properties properties = new Properties();
        properties.put("bootstrap.servers", args[1]);
        properties.put("group.id", group);
        properties.put("auto.offset.reset", "earliest");
        properties.put("enable.auto.commit", "false");
        properties.put("max.poll.records", "5000");
        properties.put("receive.buffer.bytes", "-1");
        var consumer = new KafkaConsumer<>(properties, new StringDeserializer(), new ByteArrayDeserializer());
        int concurrency = Integer.parseInt(args[5]);
        return switch (args[0]) {
            case "parallel-consumer" -> ParallelConsumerPeer.start(consumer, args[2], concurrency, work);
            case "pool" -> KeyHashedPool.start(consumer, args[2], concurrency, work);
            default -> throw new IllegalArgumentException("no contender is called " + args[0]);
        };
    }
}
