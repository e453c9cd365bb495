import co.elastic.clients.elasticsearch.ElasticsearchClient;
import co.elastic.clients.json.jackson.JacksonJsonpMapper;
import co.elastic.clients.transport.rest_client.RestClientTransport;
import org.apache.http.HttpHost;
import org.elasticsearch.client.RestClient;

public class Elasticsearch8Driver {
  public static void main(String[] arguments) throws Exception {
    ElasticsearchCalls.runCalls(options -> {
      var builder = RestClient.builder(HttpHost.create(options.url()));
      var client = builder.setCompressionEnabled(options.gzip()).build();
      return new ElasticsearchClient(new RestClientTransport(client, new JacksonJsonpMapper()));
    });
  }
}
