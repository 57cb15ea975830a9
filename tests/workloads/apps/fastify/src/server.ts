import Fastify from 'fastify';
import { rank } from './orders';

const app = Fastify();

app.get('/orders/top', async () => {
  await Promise.resolve();
  return rank().slice(0, 10);
});

app.listen({ port: Number(process.env.PORT), host: '127.0.0.1' });
