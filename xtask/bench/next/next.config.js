// Functions keep their names, so that both profilers give the same ones.
module.exports = { experimental: { serverMinification: false } };
