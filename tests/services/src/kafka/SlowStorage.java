import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.util.EnumMap;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.kafka.server.log.remote.storage.LogSegmentData;
import org.apache.kafka.server.log.remote.storage.RemoteLogSegmentId;
import org.apache.kafka.server.log.remote.storage.RemoteLogSegmentMetadata;
import org.apache.kafka.server.log.remote.storage.RemoteStorageException;
import org.apache.kafka.server.log.remote.storage.RemoteStorageManager;

/** Tiered storage in the broker's memory, whose every read of a segment takes as long as an object store's. */
public final class SlowStorage implements RemoteStorageManager {
    /** Longer than a fetch waits on a quiet topic. */
    private static final long READ_MILLIS = 1200;

    private record Segment(byte[] log, Map<IndexType, byte[]> indexes) {}

    private final Map<RemoteLogSegmentId, Segment> segments = new ConcurrentHashMap<>();

    @Override
    public Optional<RemoteLogSegmentMetadata.CustomMetadata> copyLogSegmentData(
            RemoteLogSegmentMetadata segment, LogSegmentData data) throws RemoteStorageException {
        try {
            Map<IndexType, byte[]> indexes = new EnumMap<>(IndexType.class);
            indexes.put(IndexType.OFFSET, Files.readAllBytes(data.offsetIndex()));
            indexes.put(IndexType.TIMESTAMP, Files.readAllBytes(data.timeIndex()));
            ByteBuffer epochs = data.leaderEpochIndex().duplicate();
            indexes.put(IndexType.LEADER_EPOCH, new byte[epochs.remaining()]);
            epochs.get(indexes.get(IndexType.LEADER_EPOCH));
            segments.put(segment.remoteLogSegmentId(), new Segment(Files.readAllBytes(data.logSegment()), indexes));
            return Optional.empty();
        } catch (IOException e) {
            throw new RemoteStorageException(e);
        }
    }

    @Override
    public InputStream fetchLogSegment(RemoteLogSegmentMetadata segment, int start) throws RemoteStorageException {
        return fetchLogSegment(segment, start, segment.segmentSizeInBytes() - 1);
    }

    @Override
    public InputStream fetchLogSegment(RemoteLogSegmentMetadata segment, int start, int last)
            throws RemoteStorageException {
        try {
            Thread.sleep(READ_MILLIS);
        } catch (InterruptedException e) {
            throw new RemoteStorageException(e);
        }
        return new ByteArrayInputStream(segments.get(segment.remoteLogSegmentId()).log(), start, last + 1 - start);
    }

    @Override
    public InputStream fetchIndex(RemoteLogSegmentMetadata segment, IndexType type) {
        Map<IndexType, byte[]> indexes = segments.get(segment.remoteLogSegmentId()).indexes();
        return new ByteArrayInputStream(indexes.getOrDefault(type, new byte[0]));
    }

    @Override
    public void deleteLogSegmentData(RemoteLogSegmentMetadata segment) {
        segments.remove(segment.remoteLogSegmentId());
    }

    @Override
    public void configure(Map<String, ?> settings) {}

    @Override
    public void close() {}
}
