// Stops in many kinds of frame. At each stop it prints what V8 itself says the stack is, and sleeps
// until it is sent a byte.
const fs = require('fs');
const vm = require('vm');

Error.stackTraceLimit = 100;
let isWarming = false;

globalThis.stop = function stop(tag, queue = null) {
  if (isWarming) return 1;
  Error.prepareStackTrace = (error, sites) => sites;
  const sites = new Error().stack.slice(1).filter((site) => site.getLineNumber() && !site.isAsync());
  const frames = sites.map((site) => {
    const name = site.getScriptNameOrSourceURL() || null;
    const file = name?.startsWith('file:') ? require('url').fileURLToPath(name) : name;
    return [site.getFunctionName(), file, site.getLineNumber(), site.getColumnNumber()];
  });
  fs.writeSync(1, `${JSON.stringify([tag, queue, frames])}\n`);
  return fs.readSync(0, Buffer.alloc(1));
};
const { stop } = globalThis;
const intrinsic = (name, target) => new Function('f', `%${name}(f)`)(target);
intrinsic('NeverOptimizeFunction', stop);
globalThis.abandon = (target) => isWarming || intrinsic('DeoptimizeFunction', target);
intrinsic('NeverOptimizeFunction', globalThis.abandon);

const programs = {
  calls: `function c(x) { x = x * 3 + 100000;
      return stop(TAG) + x }
    class K { constructor() { this.v = c(2) } get g() { return c(1) + 1 } }
    function b(x) { const k = new K();
      return c(x + 1) + k.g }
    function a() { let s = 0; for (let i = 0; i < 2; i++)
      s += b(i); [1].forEach(function each() { s += c(1) }); return s }
    return [a, b, c, K]`,
  abandoned: `function inner(x) {
      return both() + x }
    function outer() {
      return inner(1) + 1 }
    function both() { abandon(outer); return stop(TAG) }
    %NeverOptimizeFunction(both);
    return [outer, inner]`,
};
const tiers = { interpreted: null, baseline: null, turbofan: 'OptimizeFunctionOnNextCall' };
if (parseInt(process.versions.node) >= 24) tiers.maglev = 'OptimizeMaglevOnNextCall';
for (const [tier, optimize] of Object.entries(tiers)) {
  for (const [name, source] of Object.entries(programs)) {
    const options = { filename: `${name}.js`, lineOffset: 10, columnOffset: 5 };
    const functions = vm.compileFunction(source.replace('TAG', `'${tier}'`), [], options)();
    const [main] = functions;
    isWarming = true;
    if (optimize) functions.forEach((each) => intrinsic('PrepareFunctionForOptimization', each));
    for (let round = 0; round < (optimize ? 30 : 1); round++) main();
    if (tier === 'baseline') functions.forEach((each) => intrinsic('CompileBaseline', each));
    if (optimize) intrinsic(optimize, main);
    main();
    isWarming = false;
    main();
  }
}

const run = (source, filename) => vm.runInThisContext(source, { filename });
for (const count of [1, 74, 75, 300]) {
  const names = Array.from({ length: count }, (_, index) => `v${index}`);
  const source = `(function many() { let ${names}; () => [${names}];\n return stop('locals') + 1 })`;
  const many = run(source, 'many.js');
  many();
  intrinsic('CompileBaseline', many);
  many();
}
run(
  `function größe日本() { /*😀*/ stop('unicode') }${'\r\n'.repeat(2000)} ${'\r\n'.repeat(2000)}\r\u2028größe日本()
//# sourceURL=named.js`,
  'unnamed.js',
);
const padding = ' \n'.repeat(600000);
run(Buffer.from(`${padding}stop('external')`).latin1Slice(), 'external.js');
run(Buffer.from(`${padding}/*日*/stop('wide')`, 'utf16le').ucs2Slice(), `${__filename}.js`.slice(3));
JSON.stringify({ toJSON: () => JSON.parse('1', function revive() { stop('reentry'); }) });
'aXb'.replace(/X/g, function replace() { return stop('regexp'); });
process.nextTick(function tick() { stop('tick', 'next_tick'); });
queueMicrotask(function task() { stop('task', 'microtask'); });
setTimeout(async function timer() {
  stop('timer');
  await 0;
  stop('await', 'microtask');
  const module = `${__dirname}/a módule.mjs`;
  fs.writeFileSync(module, `stop('module');\nawait 0;\nstop('module after await');`);
  await import(require('url').pathToFileURL(module));
  fs.writeSync(1, 'end\n');
}, 1);
