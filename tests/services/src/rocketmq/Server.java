import java.lang.reflect.Field;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import org.apache.rocketmq.broker.BrokerController;
import org.apache.rocketmq.broker.BrokerStartup;
import org.apache.rocketmq.namesrv.NamesrvStartup;
import org.apache.rocketmq.store.DefaultMessageStore;
import org.apache.rocketmq.store.ha.DefaultHAService;

/** A broker, and a name server in the same JVM if there is a second argument. Takes the path of each one's settings. */
public final class Server {
    private Server() {}

    public static void main(String[] args) throws ReflectiveOperationException {
        Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        if (args.length > 1) {
            NamesrvStartup.main0(new String[] {"-c", args[1]});
        }
        BrokerController broker = BrokerStartup.createBrokerController(new String[] {"-c", args[0]});
        // No setting keeps the port for replicas on loopback, or lets it be any that is free.
        broker.getMessageStoreConfig().setHaListenPort(0);
        var loopback = new InetSocketAddress(InetAddress.getLoopbackAddress(), 0);
        field(DefaultMessageStore.class, "haService").set(broker.getMessageStore(), new DefaultHAService() {
            @Override
            public void start() throws Exception {
                field(AcceptSocketService.class, "socketAddressListen").set(acceptSocketService, loopback);
                super.start();
            }
        });
        BrokerStartup.start(broker);
    }

    private static Field field(Class<?> owner, String name) throws NoSuchFieldException {
        Field field = owner.getDeclaredField(name);
        field.setAccessible(true);
        return field;
    }
}
