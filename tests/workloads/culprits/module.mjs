// A hot function in an ES module.
import site from './site.js';

export function tally(ms) {
  let sum = 0;
  for (const end = site.until(ms); Date.now() < end; ) for (let i = 0; i < 2e4; i++) sum ^= i;
  return sum;
}
