import java.util.ArrayList;

/** Keeps 400 MiB on the heap, in small arrays. */
public class Fill {
    public static void main(String[] arguments) {
        var kept = new ArrayList<byte[]>();
        while (kept.size() < 400 * 16) {
            kept.add(new byte[64 << 10]);
        }
        System.out.println(kept.size());
    }
}
