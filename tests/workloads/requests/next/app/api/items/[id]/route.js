export async function GET(request) {
  const { planOf, work } = globalThis.shapes;
  return new Response(await work(planOf(Object.fromEntries(request.headers))));
}
