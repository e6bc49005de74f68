import { expect, it } from "vitest";
import { playCases } from "../../fuzz/interleavings.ts";

it("signals no unfinished module outside the documented limits, whatever the interleaving, and cures", async () => {
  const { faults, cures } = await playCases(1, 200);
  expect(faults).toEqual([]);
  expect(cures).toBeGreaterThan(100);
});
