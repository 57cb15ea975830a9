// Stalls on one known line for as long as it is told, and measures its own loop.
'use strict';

const { performance } = require('node:perf_hooks');
const { serve } = require('../protocol');
const { alone, until } = require('./site');

let sum = 0;

function renderReport(ms) {
  for (const end = until(ms); Date.now() < end; ) for (let i = 0; i < 2e4; i++) sum ^= i;
  return sum;
}

serve({
  stall: (ms) => alone(() => renderReport(Number(ms))),
  active: () => ({ seconds: performance.eventLoopUtilization().active / 1000 }),
});
