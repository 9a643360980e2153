import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Rules such as managed services have. A word in the topic's name picks them, and a refusal names none. */
public final class ServicePolicy implements CreateTopicPolicy {
  private static final long WEEK_MS = 7 * 24 * 3_600_000L;

  @Override
  public void validate(RequestMetadata request) {
    String name = request.topic();
    Map<String, String> settings = request.configs();
    boolean allowed = !name.contains("closed");
    if (name.contains("capped")) {
      allowed &= within(settings, "max.message.bytes", 8 << 20) && within(settings, "retention.ms", WEEK_MS);
    }
    if (name.contains("fixed")) {
      allowed &= Set.of("min.insync.replicas").containsAll(settings.keySet()) && request.numPartitions() >= 3;
    }
    if (!allowed) {
      throw new PolicyViolationException("not on this plan");
    }
  }

  private static boolean within(Map<String, String> settings, String name, long most) {
    long value = Long.parseLong(settings.getOrDefault(name, "1"));
    return value > 0 && value <= most;
  }

  @Override
  public void configure(Map<String, ?> configs) {}

  @Override
  public void close() {}
}
