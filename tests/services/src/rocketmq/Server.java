import java.lang.reflect.Field;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import org.apache.rocketmq.broker.BrokerController;
import org.apache.rocketmq.broker.BrokerStartup;
import org.apache.rocketmq.namesrv.NamesrvStartup;

/** A name server and a broker in one JVM. Takes the path of each one's settings. */
public final class Server {
    private Server() {}

    public static void main(String[] args) throws ReflectiveOperationException {
        NamesrvStartup.main0(new String[] {"-c", args[0]});
        BrokerController broker = BrokerStartup.createBrokerController(new String[] {"-c", args[1]});
        // No setting keeps the port for replicas on loopback.
        Object replication = broker.getMessageStore().getHaService();
        Object acceptor = field(replication.getClass(), "acceptSocketService").get(replication);
        field(acceptor.getClass().getSuperclass(), "socketAddressListen")
                .set(acceptor, new InetSocketAddress(InetAddress.getLoopbackAddress(), 0));
        BrokerStartup.start(broker);
    }

    private static Field field(Class<?> owner, String name) throws NoSuchFieldException {
        Field field = owner.getDeclaredField(name);
        field.setAccessible(true);
        return field;
    }
}
