// Stalls in two functions, of which one has a name that is meant to break out of a page.
'use strict';

const vm = require('node:vm');
const { plant } = require('./plant');
const { serve, measure } = require('./protocol');

const HOSTILE = '</script><img src=x onerror="window.broken=1">\'\u202e\x1b';

function renderReport(ms) {
  const end = Date.now() + ms;
  while (Date.now() < end);
}

// Only a name that is written out in the source ends up in V8's own record of the function.
const source = renderReport.toString().replace('function renderReport', JSON.stringify(HOSTILE));
const hostile = vm.runInThisContext(`({ ${source} })`, '/app/<b>bold.js')[HOSTILE];

function stall(work, ms) {
  return plant('timer', () => measure(() => work(ms)), () => work(0));
}

serve({
  plain: (ms) => stall(renderReport, Number(ms)),
  hostile: (ms) => stall(hostile, Number(ms)),
});
