// Usage: bundle.js esbuild|vite|webpack maps|none
// Bundles and minifies src/index.mjs with its packages, as dist/index.cjs.
'use strict';

const path = require('node:path');

const hasMap = process.argv[3] === 'maps';
const entry = './src/index.mjs';

const bundlers = {
  esbuild: () =>
    require('esbuild').build({
      entryPoints: [entry],
      outfile: 'dist/index.cjs',
      bundle: true,
      minify: true,
      platform: 'node',
      sourcemap: hasMap,
    }),
  vite: () =>
    require('vite').build({
      ssr: { noExternal: true },
      build: {
        ssr: entry,
        minify: true,
        sourcemap: hasMap,
        rollupOptions: { output: { format: 'cjs', entryFileNames: 'index.cjs' } },
      },
    }),
  webpack() {
    const output = { path: path.resolve('dist'), filename: 'index.cjs', library: { type: 'commonjs2' } };
    const config = { mode: 'production', target: 'node', entry, output, devtool: hasMap && 'source-map' };
    require('webpack')(config, (error, stats) => {
      if (error || stats.hasErrors()) throw error ?? new Error(stats.toString());
    });
  },
};

bundlers[process.argv[2]]();
