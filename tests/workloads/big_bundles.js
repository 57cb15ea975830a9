// Six minified bundles of 50 MB, each with a source map of 60 MB.
//
//   big_bundles.js write <folder> [content]   Writes them. A map is mostly `mappings` or, with
//                                             `content`, mostly `sourcesContent`.
//   big_bundles.js <folder>                   Loads them. `stall <ms>` blocks in the next one, and
//                                             answers with the span and the original place.
'use strict';

const fs = require('node:fs');
const path = require('node:path');
const { measure, serve, sleep } = require('./protocol');

const BUNDLES = 6;
const BUNDLE_BYTES = 50e6;
const MAP_BYTES = 60e6;
const NAMES = 60_000;
const BASE64 = Buffer.from('ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/');
const WORDS = 'get set user item list node value index state config parse render cache query path type'.split(' ');
const BLOCKING_LINE = 42;

const bundlePath = (folder, index) => path.resolve(folder, `bundle${index}.js`);
const blockingFile = (index) => `src/block${index}.ts`;

let seed = 1;

/** From 0 to below `limit`, and the same on every run. */
function random(limit) {
  seed = (Math.imul(seed, 1664525) + 1013904223) >>> 0;
  return Math.floor((seed / 2 ** 32) * limit);
}

/** Like `random`, but mostly small, as a few names make up most of a program. */
const skewed = (limit) => random(random(random(limit) + 1) + 1);
const words = (count) => Array.from({ length: count }, () => WORDS[random(WORDS.length)]).join('_');

/** Writes generated code and its mappings, and follows the position in the original. */
class Writer {
  code = Buffer.alloc(BUNDLE_BYTES + 1e6);
  codeLength = 0;
  lineStart = 0;
  mappings = Buffer.alloc(MAP_BYTES + 10e6);
  mappingsLength = 0;
  /** The last mapping: column, source, original line, original column and name. */
  last = [0, 0, 0, 0, 0];
  isLineEmpty = true;
  source = 0;
  line = 0;
  column = 0;
  names = Array.from({ length: NAMES }, () => words(1 + skewed(5)));
  /** One token in this many is mapped. */
  stride = 1;
  tokens = 0;

  plain(text) {
    for (let at = 0; at < text.length; at++) this.code[this.codeLength++] = text.charCodeAt(at);
  }

  field(index, value) {
    const step = value - this.last[index];
    this.last[index] = value;
    let rest = step < 0 ? (-step << 1) | 1 : step << 1;
    do {
      this.mappings[this.mappingsLength++] = BASE64[(rest & 31) | (rest > 31 ? 32 : 0)];
      rest >>= 5;
    } while (rest > 0);
  }

  token(text, name) {
    if (this.tokens++ % this.stride === 0) {
      if (!this.isLineEmpty) this.mappings[this.mappingsLength++] = ','.charCodeAt(0);
      this.isLineEmpty = false;
      this.field(0, this.codeLength - this.lineStart);
      this.field(1, this.source);
      this.field(2, this.line);
      this.field(3, this.column);
      if (name !== undefined) this.field(4, name);
    }
    this.plain(text);
    this.column += name === undefined ? text.length + skewed(3) : this.names[name].length;
  }

  originalLine() {
    this.line += 1 + skewed(4);
    this.column = 2 + 2 * skewed(5);
  }

  generatedLine() {
    this.plain('\n');
    this.mappings[this.mappingsLength++] = ';'.charCodeAt(0);
    [this.lineStart, this.last[0], this.isLineEmpty] = [this.codeLength, 0, true];
  }

  /** A variable, which is minified, or a property, which is not. Each module has its own few. */
  name(isProperty) {
    const near = skewed(60);
    const name = (this.source * 17 + near) % NAMES;
    this.token(isProperty ? this.names[name] : 'etnrioasuclfdphmgvyb'[near % 20], name);
  }

  expression(depth) {
    const kind = random(depth > 1 ? 4 : 7);
    if (kind === 0) return this.token(random(2) ? `"${words(1 + skewed(6))}"` : `${skewed(999)}`);
    this.name(false);
    if (kind === 1) return;
    this.plain('.');
    this.name(true);
    if (kind < 4) return;
    this.plain(kind === 4 ? ['+', '&&', '===', '||'][random(4)] : '(');
    this.expression(depth + 1);
    if (kind > 4) this.token(')');
  }

  module() {
    this.plain(`modules[${this.source}]=function(){`);
    for (let functions = 1 + skewed(80); functions > 0; functions--) {
      this.originalLine();
      this.token('function ');
      this.name(false);
      this.plain('(');
      this.name(false);
      this.token('){');
      for (let statements = 1 + skewed(50); statements > 0; statements--) {
        this.originalLine();
        this.token(['var e=', 'if(t)n=', 'r=', 'if(!e)return '][random(4)]);
        this.expression(0);
        this.plain(';');
      }
      this.token('}');
    }
    this.plain('};');
    [this.source, this.line] = [this.source + 1, 0];
  }

  /** The exported function, which is last so that finding its line takes the most work. */
  blocker() {
    this.generatedLine();
    [this.stride, this.line, this.column] = [1, BLOCKING_LINE - 2, 0];
    this.token('function ');
    this.token('b', this.names.push('block') - 1);
    this.token('(e){');
    [this.line, this.column] = [BLOCKING_LINE - 1, 2];
    this.token('Atomics.wait(new Int32Array(new SharedArrayBuffer(4)),0,0,e)}');
    this.generatedLine();
    this.plain('exports.block=b;\n');
  }
}

function write(folder, kind) {
  const writer = new Writer();
  writer.stride = kind === 'content' ? 7 : 1;
  writer.plain('const modules=[];');
  while (writer.codeLength < BUNDLE_BYTES) {
    writer.module();
    if (random(50) === 0) writer.generatedLine();
  }
  writer.blocker();
  const code = writer.code.subarray(0, writer.codeLength);
  const mappings = writer.mappings.subarray(0, writer.mappingsLength);
  const sources = Array.from({ length: writer.source }, (_, index) => `src/${words(2)}/${words(3)}${index}.ts`);
  const names = JSON.stringify(writer.names);
  const left = MAP_BYTES - mappings.length - names.length - JSON.stringify(sources).length;
  const share = Math.max(0, Math.floor(left / sources.length));
  const content = JSON.stringify(sources.map((_, index) => code.latin1Slice(index * 99, index * 99 + share)));

  fs.mkdirSync(folder, { recursive: true });
  const writeParts = (file, parts) => parts.forEach((part, at) => fs.writeFileSync(file, part, { flag: at ? 'a' : 'w' }));
  for (let index = 0; index < BUNDLES; index++) {
    const bundle = bundlePath(folder, index);
    const head = `{"version":3,"sources":${JSON.stringify([...sources, blockingFile(index)])},"names":${names}`;
    writeParts(bundle, [code, `//# sourceMappingURL=${path.basename(bundle)}.map\n`]);
    writeParts(`${bundle}.map`, [head, ',"sourcesContent":', content, ',"mappings":"', mappings, '"}']);
  }
}

function load(folder) {
  const bundles = Array.from({ length: BUNDLES }, (_, index) => require(bundlePath(folder, index)));
  let stalls = 0;
  serve({
    async stall(ms) {
      const bundle = stalls++ % BUNDLES;
      await sleep(20);
      const span = measure(() => bundles[bundle].block(Number(ms)));
      return { ...span, bundle, function: 'block', file: path.resolve(folder, blockingFile(bundle)), line: BLOCKING_LINE };
    },
  });
}

const [first, ...rest] = process.argv.slice(2);
if (first === 'write') write(...rest);
else load(first);
