import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import java.io.IOException;
import java.math.BigDecimal;
import java.util.List;
import java.util.concurrent.atomic.LongAdder;

/** What the plugin `wait` does with a record or, with no wait, what `validate` does. */
final class Work {
    record Item(String sku, long quantity) {}

    record Order(String id, String customer, BigDecimal amount, String currency, List<Item> items) {}

    private static final ObjectReader ORDERS = new ObjectMapper().readerFor(Order.class);

    private final int waitMs;
    private final LongAdder handled = new LongAdder();

    Work(int waitMs) {
        this.waitMs = waitMs;
    }

    boolean waits() {
        return waitMs > 0;
    }

    long handled() {
        return handled.sum();
    }

    void handle(byte[] payload) {
        try {
            if (waits()) {
                Thread.sleep(waitMs);
            } else {
                validate(ORDERS.readValue(payload));
            }
        } catch (IOException | InterruptedException error) {
            throw new IllegalStateException(error);
        }
        handled.increment();
    }

    private static void validate(Order order) {
        boolean valid = order.amount().signum() > 0 && order.currency().length() == 3;
        for (Item item : order.items()) {
            valid &= item.quantity() > 0;
        }
        if (!valid) {
            throw new IllegalArgumentException("invalid order " + order.id());
        }
    }
}
