import fc from "fast-check";

/** Seeded, so that a failure repeats. */
export function holds(...args) {
  fc.assert(fc.property(...args), { seed: 9742, numRuns: 500 });
}

/** Any bytes, as the readers see them, with the characters that matter to a parser made common. */
export const bytes = fc.string({
  unit: fc.oneof(
    fc.constantFrom(" ", "(", ")", "\n", "'", '"', "=", "/", "\\", "1"),
    fc.integer({ min: 1, max: 255 }).map((code) => String.fromCharCode(code)),
  ),
});
