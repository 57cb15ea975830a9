// Plants stalls in generated code of many shapes, each in a new file and under a new name.
// What is right is known from the generated text. Needs `--expose-gc`.
'use strict';

const fs = require('node:fs');
const path = require('node:path');
const { pathToFileURL } = require('node:url');
const { measure, serve, sleep } = require('../protocol');

const folder = process.argv[2];
const isDeno = 'Deno' in globalThis;

// Each is about a millisecond of work or less, done by the function itself or by built-ins.
const bodies = {
  arithmetic: 'let x = 1; for (let i = 0; i < 5e4; i++) x = (Math.imul(x, 33) + i) | 0; keep[0] = x;',
  objects: 'for (let i = 0; i < 3e3; i++) keep[(keep.cursor = (keep.cursor + 1) % keep.length)] = { i, pair: [i, i + 0.5] };',
  strings: 'let s = ""; for (let i = 0; i < 2e3; i++) s += i.toString(36); keep[1] = s.toUpperCase().split("A");',
  json: 'keep[2] = JSON.parse(JSON.stringify(new Array(500).fill({ id: 7, tags: ["a", "b"] })));',
  regexp: 'keep[3] = "lorem ipsum 123 ".repeat(500).replace(/(\\w+) (\\d+)/g, "$2 $1");',
  maps: 'const m = new Map(); for (let i = 0; i < 2e3; i++) m.set("k" + i, i); keep[4] = m;',
  sorting: 'const a = new Float64Array(4e3); for (let i = 0; i < 4e3; i++) a[i] = Math.sin(i); keep[5] = a.sort();',
};

// Each defines `step`, which runs the body in a function of the given name.
const shapes = {
  function: (name, body) => `function ${name}() {\n${body}\n}\nconst step = ${name};`,
  arrow: (name, body) => `const ${name} = () => {\n${body}\n};\nconst step = () => ${name}();`,
  method: (name, body) => `class Job {\n${name}() {\n${body}\n}\n}\nconst step = () => new Job().${name}();`,
  async: (name, body) => `async function ${name}() {\n${body}\n}\nconst step = () => void ${name}();`,
  generator: (name, body) => `function* ${name}() {\n${body}\nyield;\n}\nconst step = () => ${name}().next();`,
  callback: (name, body) => `const step = () => [0, 1].forEach(function ${name}() {\n${body}\n});`,
  // A new closure each time, among others that take over its address once it is dropped.
  closure: (name, body) =>
    `const make = (n) => function ${name}() {\n${body}\nreturn n;\n};\n` +
    'const decoy = (n) => function innocent() { return n; };\n' +
    'const step = () => { for (let i = 0; i < 50; i++) keep[6] = decoy(i); make(1)(); };',
  recursive: (name, body) =>
    `function ${name}() {\n${body}\n}\n` +
    `const down = (n) => (n ? down(n - 1) + 1 : ${name}());\nconst step = () => down(30);`,
};

const places = [
  (callback) => setTimeout(callback, 1),
  (callback) => setImmediate(callback),
  (callback) => fs.stat(folder, callback),
  (callback) => setImmediate(() => process.nextTick(callback)),
  (callback) => sleep(1).then(callback),
];

// Survivors, replaced all the time, keep the old generation's collector busy too.
globalThis.keep = Object.assign(new Array(50_000).fill(null), { cursor: 0 });

function pick(table, index) {
  const entries = Object.entries(table);
  return entries[index % entries.length];
}

/** How long this thread has waited for a CPU. */
function waitedNs() {
  return Number(fs.readFileSync('/proc/thread-self/schedstat', 'latin1').split(' ')[1]);
}

/** The tables' lengths share no factor, so consecutive numbers go through their combinations. */
async function stall(number) {
  const [[shape, define], [work, body]] = [pick(shapes, number), pick(bodies, number)];
  const name = `${work}${number % 11 === 0 ? 'Größe計' : ''}${number}`;
  const isModule = isDeno || number % 3 === 0;
  const isTyped = isDeno && number % 3 !== 0;
  const file = path.join(folder, `${shape}-${number}.${isTyped ? 'ts' : isModule ? 'mjs' : 'js'}`);
  const run = `function run(end${isTyped ? ': number' : ''}) { while (Date.now() < end) step(); }`;
  const exported = isModule ? `export ${run}` : `exports.run = ${run};`;
  // Compiling takes these lines out. In Deno, only a function that an error has passed has lines.
  const types = isTyped ? 'interface Row {\n  id: number;\n}\n' : '';
  const statements = isDeno && number % 5 < 2 ? `keep.error${number} ??= new Error().stack;\n${body}` : body;
  const text = `${types}const { keep } = globalThis;\n${define(name, statements)}\n${exported}\n`;
  const line = text.split('\n').indexOf(body) + 1;
  fs.writeFileSync(file, text);
  const code = isModule ? await import(pathToFileURL(file)) : require(file);

  if (number % 13 === 0) globalThis.gc();
  await sleep(2);
  const waited = waitedNs();
  const span = await new Promise((resolve) => {
    const ms = 61 + (number % 20);
    pick(places, number)[1](() => setTimeout(resolve, 2, measure(() => code.run(Date.now() + ms))));
  });
  return { ...span, waited_ns: waitedNs() - waited, function: name, file, line };
}

serve({ stall: (number) => stall(Number(number)) });
