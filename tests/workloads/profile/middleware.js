// An Express app in which no callback is long, and each request passes through heavy middleware.
'use strict';

const express = require('express');
const helmet = require('helmet');
const jwt = require('jsonwebtoken');
const lodash = require('lodash');
const winston = require('winston');
const { z } = require('zod');

const SECRET = 'for tests only';
const session = jwt.sign({ customer: 7 }, SECRET);
const features = Array.from({ length: 200 }, (_, id) => ({ name: `feature-${id}`, on: true, regions: [1, 2, 3] }));
const logger = winston.createLogger({
  format: winston.format.combine(winston.format.timestamp(), winston.format.json()),
  transports: [new winston.transports.Console({ log: (entry, next) => next() })],
});

function auth(request, response, next) {
  request.customer = jwt.verify(session, SECRET);
  next();
}

function flags(request, response, next) {
  request.features = lodash.cloneDeep(features);
  next();
}

function accessLog(request, response, next) {
  logger.info('request', { url: request.url, headers: request.headers });
  next();
}

function home(request, response) {
  const schema = z.object({ search: z.string().optional(), page: z.number().optional() });
  response.json({ query: schema.parse(request.query), features: request.features.slice(0, 20) });
}

module.exports = express().use(helmet(), auth, flags, accessLog).get('/', home);
