module.exports = {
  flowFile: 'flows.json',
  httpAdminRoot: false,
  telemetry: { enabled: false },
  uiHost: '127.0.0.1',
  uiPort: process.env.PORT,
};
