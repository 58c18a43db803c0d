import type { NixlRegion } from "./messages.js";

/** Finds the region that holds a range. Regions may overlap. */
export class RegionIndex<Region extends NixlRegion> {
  /** Without the regions that lie inside another, so both the starts and the ends ascend. */
  private readonly outer: Region[] = [];

  constructor(regions: readonly Region[]) {
    let end = -1n;
    for (const region of [...regions].sort((a, b) => Number(a.address - b.address))) {
      if (region.address + BigInt(region.length) <= end) continue;
      end = region.address + BigInt(region.length);
      this.outer.push(region);
    }
  }

  find(start: bigint, length: number): Region | undefined {
    const { outer } = this;
    let [low, high] = [0, outer.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if ((outer[middle]?.address ?? start) <= start) low = middle + 1;
      else high = middle;
    }
    const region = outer[low - 1];
    return region && Number(start - region.address) + length <= region.length ? region : undefined;
  }
}
