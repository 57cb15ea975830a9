// SERVER_MAPS=on or off chooses whether the build has source maps. Without it, the bundler's default holds.
const choice = process.env.SERVER_MAPS;

module.exports = {
  experimental: choice ? { serverSourceMaps: choice === 'on', turbopackSourceMaps: choice === 'on' } : {},
};
