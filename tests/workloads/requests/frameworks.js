// A server for each framework. Each gives the path of its route, and the pattern that it has for that.
'use strict';

const http = require('node:http');
const http2 = require('node:http2');
const https = require('node:https');
const { block, blocking, planOf, query, source, track, work } = require('./shapes');

/** In the style of callbacks where the shape has one, and without any promise then. */
function plainHandler(request, response) {
  const plan = planOf(request.headers, request);
  if (plan.shape === 'callback') query(plan.ms, plan.wait, (span) => response.end(span));
  else if (plan.shape === 'stream') source(plan.wait).pipe(blocking(plan.ms)).pipe(response);
  else if (plan.shape === 'handler') response.end(block(plan.ms));
  else work(plan).then((span) => response.end(span));
}

const plain = (request, response) => track(request, response, () => plainHandler(request, response));

function nestedExpress(express) {
  const [app, shop, orders] = [express(), express(), express.Router()];
  orders.post('/:order', plainHandler);
  orders.put('/:order', async function update(request, response) {
    response.send(await work(planOf(request.headers, request))); // line: update
  });
  shop.use('/users/:user/orders', orders);
  app.use(track, express.Router().use('/v1.0', shop));
  return { path: '/v1.0/users/ID/orders/ID', route: '/v1.0/users/:user/orders/:order', server: http.createServer(app) };
}

module.exports = {
  http: () => ({ server: http.createServer(plain) }),
  https: (tls) => ({ server: https.createServer(tls, plain), protocol: 'https' }),
  http2: (tls) => ({ server: http2.createSecureServer(tls, plain), protocol: 'h2' }),
  streams() {
    const server = http2.createServer().on('stream', async (stream, headers) => {
      const span = await work(planOf(headers, stream));
      if (!stream.destroyed) stream.end(span);
    });
    return { server, protocol: 'h2c', lacks: ['detached'] };
  },
  express4: () => nestedExpress(require(`${process.env.EXPRESS_4}/express`)),
  express5: () => nestedExpress(require('express')),
  async fastify() {
    const app = require('fastify')();
    app.addContentTypeParser('*', (_request, _payload, done) => done(null));
    app.addHook('onRequest', (request, reply, done) => track(request.raw, reply.raw, done));
    const routes = async (inner) => inner.all('/:item', async (request) => work(planOf(request.headers, request.raw)));
    await app.register(routes, { prefix: '/items' }).ready();
    return { path: '/items/ID', route: '/items/:item', server: app.server };
  },
  koa() {
    const [Koa, Router] = [require('koa'), require('@koa/router')];
    const posts = new Router().all('/:post', async (context) => {
      context.body = await work(planOf(context.headers, context.req));
    });
    const app = new Koa().use((context, next) => track(context.req, context.res, next));
    app.use(new Router().use('/blogs/:blog', posts.routes()).routes());
    const server = http.createServer(app.callback());
    return { path: '/blogs/ID/ID', route: '/blogs/:blog/:post', server };
  },
  async nest() {
    require('reflect-metadata');
    const { All, Controller, Module, Req } = require('@nestjs/common');
    class Cats {
      async find(request) {
        return work(planOf(request.headers, request));
      }
    }
    class App {}
    Req()(Cats.prototype, 'find', 0);
    All(':cat')(Cats.prototype, 'find', Object.getOwnPropertyDescriptor(Cats.prototype, 'find'));
    Controller('cats')(Cats);
    Module({ controllers: [Cats] })(App);
    const app = await require('@nestjs/core').NestFactory.create(App, { logger: false });
    await app.setGlobalPrefix('api').use(track).init();
    return { path: '/api/cats/ID', route: '/api/cats/:cat', server: app.getHttpServer() };
  },
  async next() {
    console.log = console.error;
    globalThis.shapes = require('./shapes');
    const app = require('next')({ dev: false, dir: process.cwd() });
    await app.prepare();
    const server = http.createServer(app.getRequestHandler());
    return [
      { name: 'page', path: '/report/ID', route: '/report/[id]', server, method: 'GET' },
      { name: 'handler', path: '/api/items/ID', route: '/api/items/[id]', server, method: 'GET' },
    ];
  },
};
