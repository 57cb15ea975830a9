// The handler of a Next.js production build in this folder.
const app = require('next')({ dev: false, dir: __dirname });

const prepared = app.prepare();
module.exports = (request, response) => prepared.then(() => app.getRequestHandler()(request, response));
