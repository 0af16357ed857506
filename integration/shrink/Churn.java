import java.util.Random;

/** Keeps about 30Mi alive, and replaces it bit by bit, so that the collector always has work. */
public class Churn {
    public static void main(String[] arguments) throws InterruptedException {
        byte[][] live = new byte[1000][];
        Random random = new Random(1);
        for (long round = 0; ; round++) {
            live[random.nextInt(live.length)] = new byte[random.nextInt(60_000)];
            if (round == 20_000) System.out.println("warm");
            if (round % 20 == 0) Thread.sleep(1);
        }
    }
}
