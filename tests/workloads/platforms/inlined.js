// Usage: inlined.js Maglev|Turbofan, with --allow-natives-syntax
// `report` stalls in a small function that its caller has inlined.
'use strict';

const { serve } = require('../protocol.js');

const intrinsic = (name) => new Function('it', `return %${name}(it)`);
const text = JSON.stringify(Array.from({ length: 20000 }, (_, id) => ({ id })));

function parseRows(json) {
  return JSON.parse(json).length;
}

function buildReport(json, ms) {
  let rows = 0;
  for (const end = Date.now() + ms; Date.now() <= end; ) rows += parseRows(json);
  return rows;
}

const optimise = process.argv.at(-1) === 'Maglev' ? 'OptimizeMaglevOnNextCall' : 'OptimizeFunctionOnNextCall';
[parseRows, buildReport].forEach(intrinsic('PrepareFunctionForOptimization'));
buildReport(text, 10);
intrinsic(optimise)(buildReport);
buildReport(text, 10);

serve({ report: () => ({ rows: buildReport(text, 300) }) });
