import java.lang.reflect.Field;
import org.apache.rocketmq.broker.BrokerController;
import org.apache.rocketmq.broker.BrokerStartup;
import org.apache.rocketmq.namesrv.NamesrvStartup;
import org.apache.rocketmq.store.DefaultMessageStore;
import org.apache.rocketmq.store.ha.DefaultHAService;

/** A name server and a broker in one JVM. Takes the path of each one's settings. */
public final class Server {
    private Server() {}

    public static void main(String[] args) throws ReflectiveOperationException {
        Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        NamesrvStartup.main0(new String[] {"-c", args[0]});
        BrokerController broker = BrokerStartup.createBrokerController(new String[] {"-c", args[1]});
        // No setting keeps the port for replicas on loopback, so it is never opened.
        Field replication = DefaultMessageStore.class.getDeclaredField("haService");
        replication.setAccessible(true);
        replication.set(broker.getMessageStore(), new DefaultHAService() {
            @Override
            public void start() {}
        });
        BrokerStartup.start(broker);
    }
}
