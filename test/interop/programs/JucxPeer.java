import java.lang.ref.Reference;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayDeque;
import java.util.Arrays;
import org.openucx.jucx.UcxUtils;
import org.openucx.jucx.ucp.*;
import org.openucx.jucx.ucs.UcsConstants;

/** The other side of jucx.judge.ts. Arguments: a port to dial or 0 to listen, and then the sizes. */
public class JucxPeer {
  static final int DATA = 1, REGION = 2, STEP = 3, AM_ID = 9;

  static final UcpContext context =
      new UcpContext(new UcpParams().requestTagFeature().requestAmFeature().requestRmaFeature());
  static final UcpWorker worker = context.newWorker(new UcpWorkerParams());
  static UcpEndpoint endpoint;
  static boolean peerHasLeft;

  record Arrival(ByteBuffer header, ByteBuffer data, UcpRequest request) {}

  public static void main(String[] args) throws Exception {
    int[] sizes = Arrays.stream(args).skip(1).mapToInt(Integer::parseInt).toArray();
    connect(Integer.parseInt(args[0]));
    tags(sizes);
    activeMessages(sizes);
    remoteMemory(sizes);
    System.out.println("All bytes were right");
    while (!peerHasLeft) worker.progress();
    System.out.println("The peer has left");
    Runtime.getRuntime().halt(0);
  }

  static void connect(int port) throws Exception {
    var address = new InetSocketAddress("127.0.0.1", port);
    var params = new UcpEndpointParams().setPeerErrorHandlingMode();
    params.setErrorHandler((ep, status, message) -> peerHasLeft = true);
    if (port == 0) {
      var requests = new ArrayDeque<UcpConnectionRequest>();
      var listening = new UcpListenerParams().setSockAddr(address).setConnectionHandler(requests::add);
      System.out.println("Port " + worker.newListener(listening).getAddress().getPort());
      while (requests.isEmpty()) worker.progress();
      params.setConnectionRequest(requests.remove());
    } else params.setSocketAddress(address);
    endpoint = worker.newEndpoint(params);
  }

  static void tags(int[] sizes) throws Exception {
    for (int seed = 0; seed < sizes.length; seed++) {
      check(receive(DATA, sizes[seed]), seed, sizes[seed]);
      send(DATA, pattern(seed + 100, sizes[seed]));
    }
  }

  static void activeMessages(int[] sizes) throws Exception {
    var arrivals = new ArrayDeque<Arrival>();
    UcpAmRecvCallback onMessage = (headerAddress, headerSize, message, reply) -> {
      ByteBuffer data = allocate((int) message.getLength());
      UcpRequest request = null;
      if (message.isDataValid()) data = copy(message.getDataAddress(), message.getLength());
      else request = message.receive(UcxUtils.getAddress(data), null);
      arrivals.add(new Arrival(copy(headerAddress, headerSize), data, request));
      return UcsConstants.STATUS.UCS_OK;
    };
    worker.setAmRecvHandler(AM_ID, onMessage, UcpConstants.UCP_AM_FLAG_WHOLE_MSG);
    send(STEP, allocate(0));
    for (int seed = 0; seed < sizes.length; seed++) {
      while (arrivals.isEmpty()) worker.progress();
      Arrival arrival = arrivals.remove();
      if (arrival.request != null) worker.progressRequest(arrival.request);
      check(arrival.header, seed, 12);
      check(arrival.data, seed, sizes[seed]);
      ByteBuffer data = pattern(seed + 100, sizes[seed]);
      long header = UcxUtils.getAddress(arrival.header), flags = UcpConstants.UCP_AM_SEND_FLAG_REPLY;
      worker.progressRequest(
          endpoint.sendAmNonBlocking(AM_ID, header, 12, UcxUtils.getAddress(data), sizes[seed], flags, null));
      Reference.reachabilityFence(data);
      Reference.reachabilityFence(arrival);
    }
  }

  /** Each side in turn gets what the other has written into its own region, and puts its answer. */
  static void remoteMemory(int[] sizes) throws Exception {
    ByteBuffer ours = allocate(sizes[sizes.length - 1]);
    UcpMemory region = context.registerMemory(ours);
    ByteBuffer key = region.getRemoteKeyBuffer();
    send(REGION, allocate(8 + key.remaining()).putLong(region.getAddress()).put(key).flip());
    ByteBuffer theirs = receive(REGION, 64);
    long address = theirs.getLong();
    UcpRemoteKey theirKey = endpoint.unpackRemoteKey(theirs.slice());

    for (int seed = 0; seed < sizes.length; seed++) {
      int size = sizes[seed];
      ours.clear().put(pattern(seed, size));
      send(STEP, allocate(0));
      receive(STEP, 0);
      check(ours.slice(0, size), seed + 100, size);

      ByteBuffer got = allocate(size), answer = pattern(seed + 300, size);
      worker.progressRequest(endpoint.getNonBlocking(address, theirKey, got, null));
      check(got, seed + 200, size);
      worker.progressRequest(endpoint.putNonBlocking(answer, address, theirKey, null));
      worker.progressRequest(endpoint.flushNonBlocking(null));
      Reference.reachabilityFence(answer);
      send(STEP, allocate(0));
    }
  }

  static void send(int tag, ByteBuffer data) throws Exception {
    worker.progressRequest(endpoint.sendTaggedNonBlocking(data, tag, null));
    Reference.reachabilityFence(data);
  }

  static ByteBuffer receive(int tag, int room) throws Exception {
    ByteBuffer data = allocate(room);
    UcpRequest request = worker.recvTaggedNonBlocking(data, tag, -1, null);
    worker.progressRequest(request);
    return data.limit((int) request.getRecvSize());
  }

  static ByteBuffer allocate(int size) {
    return ByteBuffer.allocateDirect(size).order(ByteOrder.LITTLE_ENDIAN);
  }

  static ByteBuffer copy(long address, long size) {
    ByteBuffer copy = allocate((int) size);
    return size == 0 ? copy : copy.put(UcxUtils.getByteBufferView(address, size)).flip();
  }

  /** The same bytes as peer/pattern.ts. */
  static ByteBuffer pattern(int seed, int size) {
    ByteBuffer bytes = allocate(size + 4);
    for (int index = seed * 0x85ebca6b + 1; bytes.position() < size; index++) {
      int word = index * 0x9e3779b1;
      bytes.putInt(word ^ (word >>> 15));
    }
    return bytes.position(0).limit(size);
  }

  static void check(ByteBuffer data, int seed, int size) {
    if (!data.equals(pattern(seed, size))) throw new Error("wrong bytes for " + seed + ", " + size);
  }
}
