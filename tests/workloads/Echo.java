import io.netty.bootstrap.ServerBootstrap;
import io.netty.buffer.ByteBuf;
import io.netty.channel.ChannelHandler;
import io.netty.channel.ChannelHandlerContext;
import io.netty.channel.ChannelInboundHandlerAdapter;
import io.netty.channel.nio.NioEventLoopGroup;
import io.netty.channel.socket.nio.NioServerSocketChannel;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.SocketAddress;
import java.nio.ByteBuffer;
import java.nio.channels.SelectionKey;
import java.nio.channels.Selector;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;

/**
 * An echo server in one of three styles: `netty`, `nio`, or `blocking` with a thread for each
 * connection. A message that starts with `!` keeps its thread busy for 200 ms, and the span is
 * printed.
 */
public class Echo {
    static final InetSocketAddress LOOPBACK = new InetSocketAddress("127.0.0.1", 0);

    public static void main(String[] args) throws Exception {
        // Enough calls to have it compiled, and so listed in a perf map.
        for (int i = 0; i < 20_000; i++) planted(1000);
        SocketAddress address = args[0].equals("netty") ? netty() : args[0].equals("nio") ? nio() : blocking();
        System.out.printf("{\"pid\": %d, \"port\": %d, \"java\": \"%s\"}%n", ProcessHandle.current().pid(),
                ((InetSocketAddress) address).getPort(), System.getProperty("java.version"));
        Thread.sleep(120_000);
        System.exit(0);
    }

    static long planted(long ns) {
        long start = System.nanoTime();
        while (System.nanoTime() - start < ns) {}
        return start;
    }

    static void handle(byte first) {
        if (first != '!') return;
        long start = planted(200_000_000);
        long duration = System.nanoTime() - start;
        System.out.println("{\"start_ns\": " + start + ", \"duration_ns\": " + duration + "}");
    }

    interface Job {
        void run() throws IOException;
    }

    static void start(String name, Job job) {
        new Thread(() -> {
            try {
                job.run();
            } catch (IOException error) {
                error.printStackTrace();
            }
        }, name).start();
    }

    @ChannelHandler.Sharable
    static class Handler extends ChannelInboundHandlerAdapter {
        @Override
        public void channelRead(ChannelHandlerContext context, Object message) {
            handle(((ByteBuf) message).getByte(0));
            context.writeAndFlush(message);
        }
    }

    static SocketAddress netty() throws InterruptedException {
        return new ServerBootstrap().group(new NioEventLoopGroup(1)).channel(NioServerSocketChannel.class)
                .childHandler(new Handler()).bind(LOOPBACK).sync().channel().localAddress();
    }

    static SocketAddress nio() throws IOException {
        Selector selector = Selector.open();
        ServerSocketChannel server = ServerSocketChannel.open().bind(LOOPBACK);
        server.configureBlocking(false).register(selector, SelectionKey.OP_ACCEPT);
        ByteBuffer buffer = ByteBuffer.allocateDirect(64);
        start("selector", () -> {
            while (true) {
                selector.select();
                for (SelectionKey key : selector.selectedKeys()) {
                    if (key.isAcceptable()) {
                        server.accept().configureBlocking(false).register(selector, SelectionKey.OP_READ);
                    } else if (((SocketChannel) key.channel()).read(buffer.clear()) < 0) {
                        key.channel().close();
                    } else {
                        handle(buffer.get(0));
                        ((SocketChannel) key.channel()).write(buffer.flip());
                    }
                }
                selector.selectedKeys().clear();
            }
        });
        return server.getLocalAddress();
    }

    static SocketAddress blocking() throws IOException {
        ServerSocket server = new ServerSocket();
        server.bind(LOOPBACK);
        start("acceptor", () -> {
            for (int count = 1; ; count++) {
                Socket socket = server.accept();
                socket.setSoTimeout(60_000);
                start("http-exec-" + count, () -> {
                    byte[] message = new byte[64];
                    for (int length; (length = socket.getInputStream().read(message)) > 0; ) {
                        handle(message[0]);
                        socket.getOutputStream().write(message, 0, length);
                    }
                    socket.close();
                });
            }
        });
        return server.getLocalSocketAddress();
    }
}
