import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageConst;

/**
 * Sends with RocketMQ's own client. Takes servers, topic, user, password and a file whose lines hold
 * a tag, a FIFO group, a compression and a body, with tabs between them.
 */
public final class Producer {
    private Producer() {}

    public static void main(String[] args) throws Exception {
        var producer = new DefaultMQProducer("tests", new AclClientRPCHook(new SessionCredentials(args[2], args[3])));
        producer.setNamesrvAddr(args[0]);
        producer.setSendMsgTimeout(30_000);
        producer.start();
        try {
            for (String line : Files.readAllLines(Path.of(args[4]))) {
                String[] parts = line.split("\t");
                var message = new Message(args[1], parts[0], parts[3].getBytes(StandardCharsets.UTF_8));
                MessageAccessor.putProperty(message, MessageConst.PROPERTY_SHARDING_KEY, parts[1]);
                producer.setCompressType(CompressionType.of(parts[2]));
                producer.send(message, new SelectMessageQueueByHash(), parts[1]);
            }
        } finally {
            producer.shutdown();
        }
    }
}
