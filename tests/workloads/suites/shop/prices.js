// What an order costs. The tests plant their calls in a copy of this file.

const BULK = { from: 10, share: 0.9 };

export function quote({ cents }, count) {
  // A call is planted here.
  return Math.round(cents * count * (count >= BULK.from ? BULK.share : 1));
}
