import co.elastic.clients.elasticsearch.ElasticsearchClient;

public class Elasticsearch9Driver {
  public static void main(String[] arguments) throws Exception {
    ElasticsearchCalls.runCalls(
        options -> ElasticsearchClient.of(c -> c.host(options.url()).useCompression(options.gzip())));
  }
}
